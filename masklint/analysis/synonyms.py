"""The tensor libraries' many names for one operation, for both triage and the flow."""


def _table(meanings: dict[str, str]) -> dict[str, str]:
    return {name: meaning for meaning, names in meanings.items() for name in names.split()}


REDUCERS = _table(
    {
        "sum": "sum reduce_sum nansum count_nonzero",
        "mean": "mean reduce_mean average",
        "max": "max reduce_max amax any reduce_any",
        "min": "min reduce_min amin all reduce_all",
        "spread": "var reduce_variance std reduce_std moments",
        "total": "logsumexp reduce_logsumexp prod reduce_prod median",
    }
)
OPERATORS = _table(
    {
        "*": "multiply mul multiply_no_nan",
        "/": "divide div truediv true_divide divide_no_nan div_no_nan",
        "+": "add",
        "-": "subtract sub",
        "**": "pow power",
        "&": "logical_and",
    }
)
COMPARISONS = _table(
    {
        "==": "equal eq",
        "!=": "not_equal ne",
        ">": "greater gt",
        ">=": "greater_equal ge",
        "<": "less lt",
        "<=": "less_equal le",
    }
)
SOFTMAXES = "softmax log_softmax"
SELECTIONS = "where switch"
MISSING_VALUE_TESTS = "isnan is_nan isfinite is_finite"
EXPANSIONS = "expand_dims unsqueeze"


def names_for(table: dict[str, str], *meanings: str) -> str:
    return " ".join(name for name, meaning in table.items() if meaning in meanings)
