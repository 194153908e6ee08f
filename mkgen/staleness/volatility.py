"""Why a result may differ from one run to the next although its inputs are equal."""

from typing import NamedTuple


class Volatility(NamedTuple):
    root_cause: str  # for display, as a verb phrase: "calls now()"
    function_name: str = ""  # the volatile function, if that is the root cause
    path: str = ""  # for display: the view or function through which it is reached
    is_call: bool = False  # the query reaches it by calling a function

    def through_relation(self, identifier: str) -> Volatility:
        return self._replace(path=f"reads {identifier}, which ", is_call=False)

    def through_function(self, name: str) -> Volatility:
        return self._replace(path=f"calls {name}(), which {self.path}", is_call=True)

    @property
    def description(self) -> str:
        return self.path + self.root_cause
