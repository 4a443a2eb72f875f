"""Parse ``y ~ x + controls | fixed effects`` with formulaic, and refuse what it would drop.

Every column and power that the user wrote takes part in the model, or the error shows what to
write. In formulaic's algebra, ``z**2`` and ``z:z`` are ``z``, and ``a - b`` is ``a``.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term, Token

TEMPLATE = "'y ~ x + controls | fixed effects'"

_PARSER = DefaultFormulaParser(include_intercept=False)


class FormulaTerms(NamedTuple):
    """The terms in their written order, without an intercept."""

    y: Term
    x: Term
    controls: list[Term]
    fixed_effects: list[Term]
    nesting_terms: list[tuple[Term, str]]  # each a of a / b before the bar, with that text


def parse_formula(text: str, column_names: Sequence[str]) -> FormulaTerms:
    """Parse ``text``. A dot stands for the ``column_names`` that are not y or fixed effects."""
    if "~" not in text:
        raise ValueError(f"y must be given unless x is a formula such as 'y ~ x'; got x={text!r}")
    try:
        left, *right = _split_parts(text, list(_PARSER.get_tokens(text)))
        nesting_terms: list[tuple[Term, str]] = []
        y_terms = _expand_tokens(left, nesting_terms)
        effect_tokens = _rewrite_carets(right[1]) if right[1:] else []
        used = {name for token in left + effect_tokens for name in token.required_variables}
        terms = _expand_tokens(right[0], nesting_terms, [n for n in column_names if n not in used])
        fixed_effects = _expand_tokens(effect_tokens, [])
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"x must be a formula such as {TEMPLATE}; got {text!r}. {reason.rstrip('.')}. "
            "Python, such as a comparison or a chain of calls, goes inside I(...)"
        ) from None
    if len(y_terms) != 1 or not terms:
        raise ValueError(
            f"x must be a formula such as {TEMPLATE}, with one y, an x and at most one bar; got "
            f"{text!r}. Arithmetic goes inside I(...)"
        )
    return FormulaTerms(y_terms[0], terms[0], terms[1:], fixed_effects, nesting_terms)


def format_term(term: Term) -> str:
    return ":".join(factor.expr for factor in term.factors)


def _is_operator(token: Token, *symbols: str) -> bool:
    return token.kind is Token.Kind.OPERATOR and token.token in symbols


def _split_parts(text: str, tokens: list[Token]) -> list[list[Token]]:
    """Return the tokens of y, of the terms before the bar, and of any after it."""
    parts: list[list[Token]] = [[]]
    separators = ""
    for token in tokens:
        if token.kind is not Token.Kind.OPERATOR or token.token == "in":
            parts[-1].append(token)
            continue
        symbols = token.token  # adjacent operators, as in "~-", are one token
        if symbols[0] in "~|":
            separators += symbols[0]
            symbols = symbols[1:]
            parts.append([])
        if symbols:
            parts[-1].append(Token(symbols, kind=Token.Kind.OPERATOR))
    if separators.count("~") > 1:
        raise ValueError(
            f"x must be a formula with one ~, since instruments such as [p ~ z] are not supported; "
            f"got {text!r}. To test the reduced form, write the instrument as x"
        )
    if separators not in ("~", "~|"):
        raise ValueError(
            f"x must be a formula such as {TEMPLATE}, with one y, an x and at most one bar; "
            f"got {text!r}"
        )
    return parts


def _rewrite_carets(tokens: list[Token]) -> list[Token]:
    """After the bar, pyfixest writes the interaction of two fixed effects as a^b."""
    colon = Token(":", kind=Token.Kind.OPERATOR)
    return [
        colon if _is_operator(token, "^") and following.kind is not Token.Kind.VALUE else token
        for token, following in pairwise([*tokens, colon])
    ]


def _expand_dots(tokens: Iterable[Token], names: Sequence[str]) -> Iterator[Token]:
    for token in tokens:
        if not _is_operator(token, "."):
            yield token
            continue
        yield Token("(", kind=Token.Kind.CONTEXT)
        yield Token("1", kind=Token.Kind.VALUE)
        for name in names:
            yield Token("+", kind=Token.Kind.OPERATOR)
            yield Token(name, kind=Token.Kind.NAME)
        yield Token(")", kind=Token.Kind.CONTEXT)


def _expand_tokens(
    tokens: list[Token], nesting_terms: list[tuple[Term, str]], dot_names: Sequence[str] = ()
) -> list[Term]:
    """Return the terms of one part of a formula, and add to ``nesting_terms``."""
    root = _PARSER.get_ast_from_tokens(_expand_dots(tokens, dot_names), context={})
    nodes = [] if root is None else [root]
    for node in nodes:  # a long sum is too deep for recursion
        nodes.extend(node.args if isinstance(node, ASTNode) else ())
    terms: dict[int, Any] = {}
    for node in reversed(nodes):
        if isinstance(node, ASTNode):
            operands = [terms.pop(id(argument)) for argument in node.args]
            nesting_terms += _check_operator(node.operator.symbol, list(map(list, operands)))
            terms[id(node)] = node.operator.to_terms(*operands, context={})
        else:
            terms[id(node)] = node.to_terms()
    expanded = [term for term in terms.get(id(root), ()) if not _is_intercept(term)]
    factors = [factor for term in expanded for factor in term.factors]
    for factor in factors:
        if factor.eval_method is Factor.EvalMethod.LITERAL:
            refuse_operator(
                factor.expr, "is a constant", f"I({factor.expr} * z) to scale a column z"
            )
    if not any(_is_operator(token, ".") for token in tokens):
        retained = {factor.expr for factor in factors}
        for token in tokens:
            if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON) and token.token not in retained:
                refuse_operator(
                    token.token, "is removed again", "I(a - b) for a difference, or omit it"
                )
    return expanded


def _is_intercept(term: Term) -> bool:
    return all(f.eval_method is Factor.EvalMethod.LITERAL and f.expr == "1" for f in term.factors)


def _check_operator(symbol: str, operands: list[list[Term]]) -> list[tuple[Term, str]]:
    """Refuse an operator that was meant as arithmetic. Return the terms that must be categories."""
    if not operands or symbol == "+":
        return []
    left, right = operands[0] if operands[1:] else [], operands[-1]
    left_text, right_text = map(_format_sum, (left, right))
    written = f"{left_text} {symbol} {right_text}".strip()
    if symbol == "-" and any(term not in left and not _is_intercept(term) for term in right):
        last = _format_sum([term for term in left if not _is_intercept(term)][-1:])
        refuse_operator(written, "subtracts nothing", f"I({f'{last} - {right_text}'.strip()})")
    if symbol in ("**", "^"):
        is_interaction_order = right_text.isdigit() and 1 <= int(right_text) <= len(left)
        if not is_interaction_order:
            refuse_operator(written, "is no power", f"I({left_text}**{right_text})")
    if symbol in (":", "*") and (repeated := [term for term in left if term in right]):
        refuse_operator(written, "has no square", f"I({_format_sum(repeated[:1])}**2)")
    if symbol == "/" and any(map(_is_intercept, left)):
        refuse_operator(written, "is no ratio", f"I({written})")
    return [(term, written) for term in left if symbol == "/"]


def _format_sum(terms: Sequence[Term]) -> str:
    texts = [
        ":".join(
            f"`{factor.expr}`"
            if factor.eval_method is Factor.EvalMethod.LOOKUP and not factor.expr.isidentifier()
            else factor.expr
            for factor in term.factors
        )
        for term in terms
    ]
    return f"({' + '.join(texts)})" if len(texts) > 1 else "".join(texts)


def refuse_operator(written: str, reason: str, remedy: str) -> NoReturn:
    raise ValueError(
        f"x must be a formula in which every column and power takes part; got {written!r}, which "
        f"{reason} in a formula. Write {remedy}"
    )
