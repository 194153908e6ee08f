"""A template that is rendered expression by expression gives the same result as Jinja."""

import random

import jinja2
import pytest

from mkgen.render.expression_templates import split_template
from mkgen.render.jinja import Templates

PARTS = ["a ", "\n", " \n", "'", '"', "{", "}", "}}", "#}", "{# it's {{ #}", "{#- c -#}", "\r\n"]
PARTS += ["{{ f('x') }}", """{{ f("}}", k = 'it"s\n') }}""", "{{ f('a' 'b', ['c'][0]) }}"]
PARTS += ["{{- 'd' }}", "{{ 'e' -}}", "{{ f('\\n') }}", "{{ {'k': 1}['k'] }}", "{{ 1 == '1' }}"]
PARTS += ["{{ f('(', ')') | replace('(', \"'\") }}", "{{ missing }}", "{{", "{{ }}", "{{ f( }}"]


def capture_result(render, *args):
    try:
        return render(*args)
    except jinja2.TemplateError as error:
        return error.message, error.lineno


def test_split_and_whole_templates_render_equally():
    rng, templates = random.Random(1), Templates(None)
    variables = {"f": lambda *args, **kwargs: repr((args, kwargs))}
    split_count = 0
    for _ in range(700):
        source = "{{ 0 }}" + "".join(rng.choices(PARTS, k=rng.randint(1, 4)))
        expected = capture_result(
            lambda text: templates.get_template(text).render(variables), source
        )
        assert capture_result(templates.render_source, source, variables) == expected, source
        split_count += split_template(source) is not None
    assert split_count > 200


def test_an_error_has_the_line_of_its_expression():
    templates, source = (
        Templates(None),
        "{{ 1 }}\n{# a\nb #} {{ ('a\nb', 1)[1] }}\n{{\n nothing() }}",
    )
    with pytest.raises(jinja2.UndefinedError) as raised:
        templates.render_source(source, {})
    assert templates.find_line(raised.value, source, is_lenient=False, start=10) == 15
