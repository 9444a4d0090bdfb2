"""The parser of row conditions. It builds a tree of plain tuples, and evaluates nothing.

condition   = conjunction {"or" conjunction}
conjunction = negation {"and" negation}
negation    = "not" negation | "(" condition ")" | predicate
predicate   = operand {comparator operand} | column "is" ["not"] "null"
            | column ["not"] "in" "(" literal {"," literal} ")"
            | column ["not"] "between" operand "and" operand
"""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

type Value = bool | int | float | str
type Operand = Column | Value
type Condition = Comparison | Membership | IsNull | Negation | Connective


class Column(NamedTuple):
    name: str


class Comparison(NamedTuple):
    function: str  # of pyarrow.compute
    column: Column
    operand: Operand


class Membership(NamedTuple):
    column: Column
    values: tuple[Value, ...]


class IsNull(NamedTuple):
    column: Column


class Negation(NamedTuple):
    condition: Condition


class Connective(NamedTuple):
    function: str  # of pyarrow.compute
    conditions: tuple[Condition, ...]


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int


_TOKEN = re.compile(
    r"""(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
    |(?P<word>\w[\w.]*)
    |(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`)
    |(?P<symbol>[<>=!]=|<>|&&|\|\||\S)""",
    re.VERBOSE,
)
# For each comparator: its function, and the function for swapped operands.
_COMPARATORS = {
    **dict.fromkeys(["=", "=="], ("equal", "equal")),
    **dict.fromkeys(["!=", "<>"], ("not_equal", "not_equal")),
    "<": ("less", "greater"),
    "<=": ("less_equal", "greater_equal"),
    ">": ("greater", "less"),
    ">=": ("greater_equal", "less_equal"),
}
_KEYWORDS = ("and", "or", "not", "in", "is", "null", "between")
_MAX_DEPTH = 50


def parse_condition(text: str) -> Condition:
    """Parse `text`, or raise a ValueError with the position of the first unexpected token."""
    parser = _Parser(text)
    condition = parser.parse_disjunction()
    if parser.token.kind != "end":
        parser.raise_expected("a comparison, 'and', 'or' or the end")
    return condition


class _Parser:
    def __init__(self, text: str) -> None:
        matches = _TOKEN.finditer(text)
        self._tokens = (_Token(str(match.lastgroup), match[0], match.start()) for match in matches)
        self._end, self._depth = _Token("end", "", len(text)), 0
        self.token = next(self._tokens, self._end)

    def raise_expected(self, expected: str) -> NoReturn:
        actual = repr(self.token.text) if self.token.text else "the end"
        raise ValueError(f"expected {expected} at character {self.token.offset + 1}; got {actual}.")

    def _consume_token(self) -> _Token:
        token, self.token = self.token, next(self._tokens, self._end)
        return token

    def _accept_token(self, *texts: str) -> bool:
        return self.token.text.lower() in texts and bool(self._consume_token())

    def _expect_token(self, *texts: str) -> None:
        if not self._accept_token(*texts):
            self.raise_expected(repr(texts[0]))

    def parse_disjunction(self) -> Condition:
        return self._parse_connective("or_kleene", ("or", "|", "||"), self._parse_conjunction)

    def _parse_conjunction(self) -> Condition:
        return self._parse_connective("and_kleene", ("and", "&", "&&"), self._parse_negation)

    def _parse_connective(
        self, function: str, separators: tuple[str, ...], parse_item: Callable[[], Condition]
    ) -> Condition:
        conditions = [parse_item()]
        while self._accept_token(*separators):
            conditions.append(parse_item())
        return Connective(function, tuple(conditions)) if conditions[1:] else conditions[0]

    def _parse_negation(self) -> Condition:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            self.raise_expected(f"at most {_MAX_DEPTH} levels of nesting")
        condition: Condition
        if self._accept_token("not", "!", "~"):
            condition = Negation(self._parse_negation())
        elif self._accept_token("("):
            condition = self.parse_disjunction()
            self._expect_token(")")
        else:
            condition = self._parse_predicate()
        self._depth -= 1
        return condition

    def _parse_predicate(self) -> Condition:
        left = self._parse_operand(column_quotes='`"')
        if self.token.text in _COMPARATORS:
            return self._parse_comparisons(left)
        if not isinstance(left, Column):
            self.raise_expected("a comparison with a column")
        is_null_test, is_negated = self._accept_token("is"), self._accept_token("not")
        condition: Condition
        if is_null_test:
            self._expect_token("null")
            condition = IsNull(left)
        elif self._accept_token("in"):
            condition = Membership(left, self._parse_values())
        elif self._accept_token("between"):
            low = Comparison("greater_equal", left, self._parse_operand())
            self._expect_token("and")
            high = Comparison("less_equal", left, self._parse_operand())
            condition = Connective("and_kleene", (low, high))
        elif is_negated:
            self.raise_expected("'in' or 'between'")
        else:
            condition = Comparison("equal", left, True)
        return Negation(condition) if is_negated else condition

    def _parse_comparisons(self, left: Operand) -> Condition:
        """Parse a chain such as ``0 < z <= 5``, in which every comparison has a column."""
        comparisons: list[Condition] = []
        while functions := _COMPARATORS.get(self.token.text):
            comparator = self._consume_token()
            right = self._parse_operand(column_quotes="`" if isinstance(left, Column) else '`"')
            if isinstance(left, Column):
                comparisons.append(Comparison(functions[0], left, right))
            elif isinstance(right, Column):
                comparisons.append(Comparison(functions[1], right, left))
            else:
                raise ValueError(
                    f"the comparison at character {comparator.offset + 1} has no column. Write a "
                    "column name without quotes, or in `backticks`."
                )
            left = right
        return Connective("and_kleene", tuple(comparisons))

    def _parse_values(self) -> tuple[Value, ...]:
        self._expect_token("(", "[")
        values: list[Value] = []
        while not values or self._accept_token(","):
            if isinstance(value := self._parse_operand(), Column):
                raise ValueError(f"'in' takes values, not {value.name}. Put text in 'quotes'.")
            values.append(value)
        self._expect_token(")", "]")
        if len({float if type(value) is int else type(value) for value in values}) > 1:
            raise ValueError("the values of 'in' must be all numbers, all text or all booleans.")
        return tuple(values)

    def _parse_operand(self, column_quotes: str = "`") -> Operand:
        """Text in `column_quotes` is a column name, and text in other quotes is a value."""
        kind, text, _ = self.token
        if kind in ("symbol", "end") or text.lower() in _KEYWORDS:
            hint = " (for missing values, write 'is null')" if text.lower() == "null" else ""
            self.raise_expected(f"a column, a number or 'text'{hint}")
        self._consume_token()
        if kind == "number":
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        if kind == "word":
            return {"true": True, "false": False}.get(text.lower(), Column(text))
        content = text[1:-1].replace(text[0] * 2, text[0])
        return Column(content) if text[0] in column_quotes else content
