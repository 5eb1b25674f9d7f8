"""Findings depend on what code does, and not on how it is spelt."""

import ast
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from masklint.catalogue import linter_codes
from masklint.linter.job import Job
from masklint.linter.sieve import Sieve
from masklint.sources.releases import ALL_VERSIONS

FIXTURES = sorted((Path(__file__).parents[3] / "fixtures" / "rules").glob("*/*.py"))
ALIASED = ("tf", "K", "np", "jnp", "F", "ops", "layers")


def findings_of(code):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.py")
        path.write_text(code)
        job = Job(str(path), (folder,), tuple(linter_codes()), ALL_VERSIONS)
        return Counter((f.code, f.severity, f.scope) for f in Sieve().check(job).findings)


def functions(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def rename(node, names):
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            part.id = names.get(part.id, part.id)


def rename_variables(tree, random):
    for function in functions(tree):
        parameters = {part.arg for part in ast.walk(function) if isinstance(part, ast.arg)}
        stores = [n for n in ast.walk(function) if isinstance(getattr(n, "ctx", None), ast.Store)]
        own = sorted({node.id for node in stores if isinstance(node, ast.Name)} - parameters)
        stems = ["value", "weights", "loss", "image", "données"]
        rename(function, {name: f"{random.choice(stems)}_{n}" for n, name in enumerate(own)})


def change_aliases(tree, random):
    names = {name: f"library_{n}" for n, name in enumerate(ALIASED) if random.random() < 0.7}
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and (node.asname or node.name) in names:
            node.asname = names[node.asname or node.name]
    rename(tree, names)


def split_into_temporaries(tree, random):
    class Splitter(ast.NodeTransformer):
        def visit(self, node):
            if isinstance(node, ast.Lambda | ast.IfExp | ast.BoolOp | ast.ListComp):
                return node
            node = self.generic_visit(node)
            is_value = isinstance(node, ast.BinOp | ast.Call | ast.Compare)
            if not is_value or "super" in ast.unparse(node) or random.random() < 0.5:
                return node
            name = f"part_{random.getrandbits(32)}"
            body.append(ast.Assign([ast.Name(name, ast.Store())], node, lineno=0))
            return ast.Name(name, ast.Load())

    for function in functions(tree):
        body = []
        for statement in function.body:
            if isinstance(statement, ast.Assign | ast.AugAssign | ast.Return) and statement.value:
                statement.value = Splitter().visit(statement.value)
            body.append(statement)
        function.body = body


def name_constants(tree, random):
    class Namer(ast.NodeTransformer):
        def visit_Call(self, node):
            self.generic_visit(node)
            for keyword in node.keywords:
                if keyword.arg in ("axis", "padding", "reduction") and random.random() < 0.7:
                    name = f"CHOICE_{len(constants)}"
                    if all(isinstance(n, ast.Constant) for n in ast.iter_child_nodes(keyword)):
                        constants.append(ast.Assign([ast.Name(name)], keyword.value, lineno=0))
                        keyword.value = ast.Name(name, ast.Load())
            return node

    constants = []
    Namer().visit(tree)
    tree.body[:0] = constants


def pass_axes_by_position(tree, random):
    for node in ast.walk(tree):
        name = getattr(getattr(node, "func", None), "attr", "").removeprefix("reduce_")
        is_plain = name in ("sum", "mean", "max", "softmax") and len(node.args) == 1
        if is_plain and node.keywords and node.keywords[0].arg == "axis" and random.random() < 0.7:
            node.args.append(node.keywords.pop(0).value)


def extract_products(tree, random):
    """Each `a * b` in a loss becomes a call of a helper."""

    class Extractor(ast.NodeTransformer):
        def visit_BinOp(self, node):
            self.generic_visit(node)
            if not isinstance(node.op, ast.Mult) or random.random() < 0.3:
                return node
            return ast.Call(ast.Name("times", ast.Load()), [node.left, node.right], [])

    for function in functions(tree):
        if function.name.endswith("loss"):
            Extractor().visit(function)
    tree.body += ast.parse("def times(first, second):\n    return first * second").body


CHANGES = [
    rename_variables,
    change_aliases,
    split_into_temporaries,
    name_constants,
    pass_axes_by_position,
    extract_products,
]


def with_comments(code, random):
    comments = [
        "",
        "  # mask the image pixels",
        "  # mean(loss * mask), axis=1",
        "  # mask_zero=True",
    ]
    return "".join(f"{line}{random.choice(comments)}\n" for line in code.splitlines())


@settings(settings.get_profile("linter"), max_examples=300)
@given(
    path=st.sampled_from(FIXTURES),
    changes=st.sets(st.sampled_from(CHANGES)),
    random=st.randoms(use_true_random=True),
)
def test_respelling_code_changes_no_finding(path, changes, random):
    tree = ast.parse(path.read_text())
    for change in sorted(changes, key=lambda change: change.__name__):
        change(tree, random)
    respelt = with_comments(ast.unparse(tree), random)
    assert findings_of(respelt) == findings_of(path.read_text()), respelt
