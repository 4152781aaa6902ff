"""The interpreter against Jinja itself, set up by `transformers`."""

import json
import random
import struct

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from tests.worker.text.probe import ask

VARIABLES = {
    "s": " é\u3000b,c,,d\x1f\n",
    "n": 7,
    "nil": None,
    "xs": [3, 0, "a", None, [1.5], {"k": "it's"}],
    "d": {"b": 1, "a": {"c": [], "items": 2}, "é": "\"'\\\t\x08\x85\u200b😀\U000e0001"},
    "users": [{"name": "x", "on": True, "at": {"city": "p"}}, {"name": "y", "at": {"city": "q"}}],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, -7 // 2, -7 % 3, 7 % -3, 1.5 * 2, 1e3, -n, +n, true + 1, 'ab' * 2
1 < n <= 7, 1 < 9 < n, 'a' < 'b', 'é' > 'z', 1 == 1.0, [1] == [1], (1,) == [1], d == d, no == no
0 or 'x', 1 and [], not 1 == 2, 'y' if n else 'z', 1 if 0 else 2 if 0 else 3
('a' if false) ~ n ~ none ~ [1] ~ no
'b' in s, 'a' not in d, 0 in xs, 1 in no, 1 in d, not 'a' in xs
'a\n\t\\\'\x41\u00e9\U0001F600\101' "b" 'c'
xs, d, (1,), (), {'a': {'b': [no]}}, [1, 2,] + [3], none, True
xs[0], xs[-1].k, xs.0, xs[9], s[1], s[-1], d['a']['c'], d.no, nil.x, n[0], xs['a']
xs[1:], xs[:-1], xs[::-1], xs[4:1:-2], xs[-99:99], xs[::99], s[1:3], s[::-1], (1, 2)[1:]
d.a['items'], d.a.items is mapping, d['items'] is defined
s.strip(), s.lstrip(), s.rstrip('\nd\x1f'), s.strip(none), s.strip(''), s | trim, n | trim
s.split(), s.split(','), s.split(',', 1), s.split(none, 1), ''.split(), ''.split('a')
s.startswith(' é'), s.endswith(('x', '\n')), s.endswith('x'), '-'.join(['a', 'b'])
s.replace(',', '--'), s | replace(',', '', 2)
d.get('b'), d.get('no'), d.get('no', 1), d.keys() | list, d.values() | list, d.items() | list
no | default('x'), nil | default('x'), '' | d('x', true), no | default
xs | first, xs | last, s | length, d | count, no | length, s | list, [] | first, xs | string
xs | join, xs | join(', '), d | items | list, no | items | list, xs | reverse | list, s | reverse
xs | select | list, xs | reject('none') | list, nil | select | list
xs | select('in', [0, 3]) | list
users | selectattr('on') | list, users | rejectattr('at.city', 'equalto', 'p') | list
users | map(attribute='on', default=0) | list, xs | map('tojson') | list, 1 if [] | select else 0
xs | tojson, d | tojson(indent=2), d | tojson(ensure_ascii=true, sort_keys=true)
d | tojson(separators=(',', ':')), xs | tojson(indent='\t'), xs | tojson(indent=0)
('<' ~ (d | tojson | safe) ~ '>') + '<', n | safe is string, '<' | safe == '<'
n is odd, n is not even, n is eq 7, n is ne(7), true is true, 1 is true, 0 is false
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list, strftime_now('%%'), range is defined
""".strip().split("\n")

FAILING_EXPRESSIONS = """
no.x
no + 1
'a' + 1
1 // 0
nil | length
no | tojson
n.strip()
1 in s
1 < 'a'
raise_exception('stop')
""".strip().split("\n")

TYPE_TESTS = "boolean defined float integer iterable mapping none number sequence string undefined"

STATEMENTS = [
    "{% for x in 'abc' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% for k, v in d.items() if k != 'a' %}{{ k }}{{ v }}{{ loop.last }}{% endfor %}",
    "{% for x in no %}a{% else %}b{% endfor %}{% for x in d %}{{ x }}{% else %}b{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}b{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 3 %}{% break %}"
    "{% else %}{% for j in 'xy' %}{{ loop.index }}{% endfor %}{% endif %}"
    "{{ loop.index }}{% endfor %}",
    "{% for i in 1, 2 %}{{ n }}{% set n = i %}{{ n }}{% endfor %}{{ n }}{{ i }}",
    "{% if n %}{% set a, b = 1, 2 %}{% endif %}{{ a + b }}",
    "{% set ns = namespace(sum=0) %}{% for i in range(5) %}{% set ns.sum = ns.sum + i %}"
    "{% endfor %}{{ ns.sum }}{{ ns.no }}",
    "{% set text %}a{{ n }}{% set n = 1 %}{% endset %}{{ text | length }}{{ n }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, n }}{% endmacro %}{{ f(1) }}{{ f(1, c=3) }}"
    "{% for n in 'z' %}{{ f(b=0, a=n) }}{% endfor %}",
    "{% macro down(i) %}{{ i }}{{ down(i - 1) if i }}{% endmacro %}{{ down(9) }}",
    "{% generation %}a{% endgeneration %}{ } }} %} {{ '}}' }}{{ {'a': {'b': 1}} }}\r\nb\n\n",
]

FAILING_STATEMENTS = [
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% set d.b = 1 %}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
]


def reference(template, variables):
    return render_jinja_template([[]], chat_template=template, **variables)[0][0]


def render(templates, variables):
    return ask(None, [{"template": text, "variables": variables} for text in templates])


def assert_same(templates, variables=VARIABLES):
    for template, answer in zip(templates, render(templates, variables), strict=True):
        assert answer == {"text": reference(template, variables)}, template


def test_expressions():
    assert_same(["{{ " + expression + " }}" for expression in EXPRESSIONS])


def test_type_tests():
    loop = "{% for x in [no, none, true, 1, 1.5, 's', [], (), {}, [] | select] %}"
    assert_same([loop + "{{ x is " + test + " }}{% endfor %}" for test in TYPE_TESTS.split()])


def test_statements():
    assert_same(STATEMENTS)


def test_what_fails_in_jinja_fails_here():
    templates = ["{{ " + text + " }}" for text in FAILING_EXPRESSIONS] + FAILING_STATEMENTS
    for template, answer in zip(templates, render(templates, VARIABLES), strict=True):
        assert "error" in answer, template
        with pytest.raises((TemplateError, ArithmeticError, TypeError, ValueError)):
            reference(template, VARIABLES)


def test_safe_text_is_output_and_otherwise_refused():
    """Jinja would escape the `<` in most of these."""
    assert_same(["{% set a = '<' | safe %}{{ a }}{{ a | string }}{{ d | safe }}{{ no | safe }}"])
    uses = ["a + '<'", "'<' + a", "a.join('<<')", "a | replace('b', '<')", "a[:1]", "a * 2", "[a]"]
    templates = ["{% set a = 'b' | safe %}{{ " + use + " }}" for use in uses]
    for use, answer in zip(uses, render(templates, {}), strict=True):
        assert "the result of `safe`" in answer.get("error", ""), use


def test_white_space_control():
    rng = random.Random(1)

    def piece():
        opener, body, closer = rng.choice(
            [("{%", "set a = 1", "%}"), ("{{", "n", "}}"), ("{#", "c", "#}")]
        )
        before = rng.choice(["", "", "-", "+"])
        after = rng.choice(["", "", "-", "" if closer == "}}" else "+"])
        text = "".join(rng.choices([" ", "\t", "\n", "\r\n", "x", "\u3000"], k=rng.randint(0, 3)))
        return text + rng.choice([f"{opener}{before} {body} {after}{closer}"] * 3 + [""])

    assert_same(["".join(piece() for _ in range(4)) + "y" * (i % 2) + "\n" for i in range(600)])


def test_numbers_are_spelt_as_python_spells_them():
    rng = random.Random(2)
    floats = [x for x in struct.unpack("2000d", rng.randbytes(16000)) if x - x == 0]
    floats += [rng.randint(1, 999) * 10.0 ** rng.randint(-8, 18) for _ in range(1000)]
    numbers = [*floats, 0.0, -0.0, 1e16, 1e-4, 5e-324, 2**63, -(2**63), 2**53 + 1]
    assert_same(["{{ xs | tojson }}"], {"xs": numbers})


def test_a_repeated_key_keeps_its_first_place_and_last_value():
    text = '{"a": 1, "b": 2E1, "a": -0}'
    (answer,) = ask(None, ['{"template": "{{ d | tojson }}", "variables": {"d": ' + text + "}}"])
    assert answer["text"] == json.dumps(json.loads(text))


def test_what_is_unsupported_is_refused_by_name_before_it_runs():
    cases = {
        "tag `include`": "{% include 'a' %}",
        "tag `raw`": "{% raw %}",
        "filter `escape`": "{{ a | escape }}",
        "filter `title`": "{{ a | map('title') }}",
        "test `callable`": "{{ a is callable }}",
        "test `lower`": "{{ a | selectattr('b', 'lower') }}",
        "method `format`": "{{ a.format(1) }}",
        "function `cycler`": "{{ cycler(1) }}",
        "argument `attribute` of `join`": "{{ a | join(attribute='b') }}",
        "`**`": "{{ 2 ** 3 }}",
        "`recursive`": "{% for a in b recursive %}{% endfor %}",
        "formatting a string": "{{ '%d' % 1 }}",
        "outside a loop": "{% break %}",
        "expected endif": "{% if a %}{% endfor %}",
        "string is not closed": "{{ 'a }}",
        "nested too deeply": "{{" + "(" * 10_000 + "}}",
        "over the limit of 1048576 bytes": "a" * 2**20 + "a",
    }
    answers = render(cases.values(), {})
    for name, answer in zip(cases, answers, strict=True):
        assert name in answer["refused"]


def test_rendering_is_bounded():
    loop = "{%% set ns = namespace(a='a', r=range(9999)) %%}{%% for i in ns.r %%}%s{%% endfor %%}"
    cases = {
        "steps": loop % "{% for j in ns.r %}{% endfor %}",
        "memory": loop % "{% set ns.a = ns.a + ns.a %}",
        "output": loop % ("x" * 200),
        "nested too deeply": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "too deeply": loop % "{% set ns.a = [ns.a] %}" + "{{ ns.a }}",
    }
    answers = render(cases.values(), {})
    for limit, answer in zip(cases, answers, strict=True):
        assert limit in answer["error"]
