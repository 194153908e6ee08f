"""Compiles and runs Jinja as dbt does, and converts its exceptions to located errors."""

import contextlib
import marshal
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import jinja2
import jinja2.ext
import jinja2.runtime
from jinja2.lexer import Token

from mkgen.cache.parse_cache import ParseCache
from mkgen.errors import MkgenError
from mkgen.render.dbt_api.filters import to_native
from mkgen.render.expression_templates import Segment, has_jinja, split_template
from mkgen.render.sandbox import Sandbox

_SINGLE_EXPRESSION = re.compile(r"\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}", re.DOTALL)
_AS_TEXT = re.compile(r"\|\s*as_text\s*\Z")
_OBJECT_ADDRESS = re.compile(r" at 0x[0-9a-f]+>")
_ERROR_LINES = "mkgen_lines"  # attribute of an exception: its line in each source that it aborted


class MacroReturn(BaseException):
    """Propagates the value of `return(...)`, its only argument, to the caller of the macro."""


def raise_return(value: Any) -> None:
    raise MacroReturn(value)


class LenientUndefined(jinja2.ChainableUndefined):
    """Allows calls and lookups on an undefined name during parsing, since it may exist later."""

    def __call__(self, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        return self


class _AnnotationStripper(jinja2.ext.Extension):
    """Removes the type annotations of macro parameters, as in `(name: str)`, which dbt ignores."""

    def filter_stream(self, stream: Iterable[Token]) -> Iterator[Token]:
        previous_type, depth, in_macro, in_type = "", 0, False, False
        for token in stream:
            if previous_type == "block_begin":
                in_macro, depth = token.value == "macro", 0
            previous_type = token.type
            if in_macro:
                if depth == 1 and token.type in ("colon", "comma", "assign", "rparen"):
                    in_type = token.type == "colon"
                depth += token.type in ("lparen", "lbracket", "lbrace")
                depth -= token.type in ("rparen", "rbracket", "rbrace")
                in_macro = token.type != "block_end"
            if not (in_macro and in_type):
                yield token


class Templates:
    """Caches templates by source. `parse_cache` persists their compiled code between runs."""

    def __init__(
        self, parse_cache: ParseCache | None, on_volatile: Callable[[str], object] = lambda _: None
    ) -> None:
        self._parse_cache, self._on_volatile = parse_cache, on_volatile
        extensions = (jinja2.ext.do, jinja2.ext.loopcontrols, _AnnotationStripper)
        create_sandbox = partial(Sandbox, on_volatile, extensions=extensions)
        # Indexed by `is_lenient`.
        self._environments = create_sandbox(), create_sandbox(undefined=LenientUndefined)
        self._templates: dict[tuple[str, bool], jinja2.Template] = {}
        self.globals: Mapping[str, Any] = self._environments[False].globals

    def get_template(self, source: str, is_lenient: bool = False) -> jinja2.Template:
        if (template := self._templates.get((source, is_lenient))) is None:
            cache, build = self._parse_cache, self._compile_source
            code = cache.get_or_compute("jinja", source, build) if cache else build(source)
            environment = self._environments[is_lenient]
            template = jinja2.Template.from_code(environment, marshal.loads(code), {})
            self._templates[source, is_lenient] = template
        return template

    def render_source(self, source: str, variables: Any, is_lenient: bool = False) -> str:
        """Look up each name in `variables` on first use, without copying the mapping."""
        if not has_jinja(source):
            return source
        context = jinja2.runtime.Context(self._environments[is_lenient], variables, None, {})
        output = []
        for segment, template in self._compile_segments(source, is_lenient):
            output.append(segment.text)
            if template:
                context.vars.update(segment.strings)
                try:
                    output.extend(template.root_render_func(context))
                except MacroReturn as macro_return:
                    return str(macro_return.args[0])
                except Exception as error:
                    line = segment.line - 1 + (_find_traceback_line(error, template) or 1)
                    vars(error).setdefault(_ERROR_LINES, {})[source] = line
                    raise
        text = "".join(output)
        if _OBJECT_ADDRESS.search(text):
            self._on_volatile("prints the address of an object")
        return text

    def _compile_segments(self, source: str, is_lenient: bool) -> Iterable[tuple[Segment, Any]]:
        """Return each segment of `source` with the template of its expression, if any."""
        # If a segment is invalid, the whole source is compiled, to raise Jinja's own error.
        with contextlib.suppress(jinja2.TemplateSyntaxError):
            if segments := split_template(source):
                load = partial(self.get_template, is_lenient=is_lenient)
                return [(item, item.expression and load(item.expression)) for item in segments]
        return [(Segment("", source, {}, 1), self.get_template(source, is_lenient))]

    def evaluate_source(self, source: str, variables: Any, is_lenient: bool = False) -> Any:
        """Like `render_source`, but preserve the type of a single `{{ expression }}`."""
        if (match := _SINGLE_EXPRESSION.fullmatch(source.strip())) is None:
            return self.render_source(source, variables, is_lenient)
        assignment = f"{{% set value = {match[1]} %}}"
        value = self.get_definition("value", assignment, variables, is_lenient)
        if isinstance(value, jinja2.Undefined):
            return ""
        return str(value) if _AS_TEXT.search(match[1]) else to_native(value)

    def get_definition(self, name: str, source: str, variables: Any, is_lenient: bool) -> Any:
        """Return the variable or macro `name` that `source` defines."""
        context = jinja2.runtime.Context(self._environments[is_lenient], variables, None, {})
        list(self.get_template(source, is_lenient).root_render_func(context))
        return context.vars.pop(name)

    def find_line(self, error: Exception, source: str, is_lenient: bool, start: int) -> int | None:
        """Return the file line of `error`, or None. `source` begins at line `start`."""
        if isinstance(error, jinja2.TemplateSyntaxError):
            line = error.lineno if error.source in (None, source) else None
        elif (line := vars(error).get(_ERROR_LINES, {}).get(source)) is None:
            line = _find_traceback_line(error, self._templates.get((source, is_lenient)))
        return start + line - 1 if line else None

    def _compile_source(self, source: str) -> bytes:
        return marshal.dumps(self._environments[False].compile(source))


def _find_traceback_line(error: Exception, template: jinja2.Template | None) -> int | None:
    line, traceback = None, error.__traceback__
    while template and traceback:
        if template == traceback.tb_frame.f_globals.get("__jinja_template__"):
            line = template.get_corresponding_lineno(traceback.tb_lineno)
        traceback = traceback.tb_next
    return line


def convert_template_error(error: Exception) -> MkgenError:
    """Treat any exception that a template raises as an error in that template."""
    if isinstance(error, MkgenError):
        return error
    if isinstance(error, jinja2.UndefinedError):
        hint = "check the spelling; a package's macro needs `mkgen deps` and the package's name"
        return MkgenError(re.sub(r"mkgen\.[a-z_.]+\._?", "", str(error.message)), hint=hint)
    if isinstance(error, jinja2.TemplateError):
        return MkgenError(f"invalid Jinja: {error.message}")
    if isinstance(error, RecursionError):
        return MkgenError("the Jinja is nested too deeply, or refers to itself")
    return MkgenError(f"{type(error).__name__}: {error}")
