"""Random Python programs give Python's answer when they are compiled, or an error with the line."""

import os
import random
import re
import runpy

import numpy as np
import pytest

import qjit

PROGRAMS = int(os.environ.get("QJIT_TEST_PROGRAMS", 40))
START = """import numpy as np
def program(x, n):
    a, b, total = 1, 3, 0.0
    table, seen, items = {0: 2, 3: 5}, {1, 4}, [2, -1, 7]
    array, source = np.arange(4.0), iter(range(10**6))
"""
INTEGERS = [
    *("({0} + {1})", "({0} - {1})", "({0} * {1})", "({0} // (abs({1}) + 1))", "({0} % 7)"),
    *("({0} ^ {1})", "({0} & 13)", "({0} >> 1)", "(1 << ({0} % 70))", "(3 ** ({0} % 45) % 11)"),
    *("(-{0})", "(({0} > 2) + ({1} > 0))", "max({0}, {1})", "({0} if {1} % 2 else 4)"),
    *("table.get({0}, 1)", "({0} in seen)", "items[{0} % 3]", "len(format({0}))", "next(source)"),
]
STATEMENTS = [
    *("a = {0} % 1000", "b += {0} % 50", "a = a * ({0} % 9 + 1)", "total += x * ({0} % 101)"),
    *("total += 2 ** -({0} % 5)", "total += 1 / (abs({0}) + 1)", "total = total / 2 + {0} % 5"),
    *("table[{0} % 5] = {1} % 9", "seen.add({0} % 6)", "items.append({0} % 9)"),
    *("items[{0} % 3] += 1", "array[{0} % 4] += {1} % 5", "array *= 0.5", "array[{0} % 4] = x"),
]


def integer(rng, names, depth=2):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice([*names, *names, str(rng.randint(0, 5))])
    return rng.choice(INTEGERS).format(*(integer(rng, names, depth - 1) for _ in range(2)))


def block(rng, names, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        index, kind = f"i{depth}", rng.random() if depth else 1
        if kind < 0.45:
            bound = rng.choice(["3", "n", "1, 9, 2", "4, -2, -1", "30" if depth == 2 else "2"])
            head, body = f"for {index} in range({bound}):", block(rng, [*names, index], depth - 1)
            if rng.random() < 0.2:
                body.insert(0, f"if {index} == 2: {rng.choice(['break', 'continue'])}")
        elif kind < 0.6:
            head, body = f"if {integer(rng, names)} % 3 == 1:", block(rng, names, depth - 1)
        else:
            lines.append(rng.choice(STATEMENTS).format(integer(rng, names), integer(rng, names)))
            continue
        lines += [head, *(f"    {line}" for line in body)]
    return lines


def outcome(seed, folder):
    """Whether the program compiled, once its results have been compared with Python's."""
    result = "return total, a % 1009, b, array, sum(items), sum(table.values()), len(seen)"
    lines = [*block(random.Random(seed), ["a", "b", "n"], 2), result]
    file = folder / f"program_{seed}.py"
    file.write_text(text := START + "".join(f"    {line}\n" for line in lines))
    program = runpy.run_path(str(file))["program"]
    try:
        found = qjit.qjit(program, autograph=True)(0.7, 4)
    except (qjit.CompileError, RuntimeError) as error:
        assert re.match(rf".*{file.name}:\d+: ", str(error)), text
        return False
    for got, expected in zip(found, program(0.7, 4), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-12, err_msg=text)
    return True


@pytest.mark.parametrize("first", range(0, PROGRAMS, 20))
def test_random_programs(first, tmp_path):
    assert sum(outcome(seed, tmp_path) for seed in range(first, first + 20)) >= 19
