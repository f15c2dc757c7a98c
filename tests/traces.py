"""Checks that one trace serves many calls."""

import qjit
from agreement import assert_same


def counted(function):
    def wrapper(*args):
        wrapper.traces += 1
        return function(*args)

    wrapper.traces = 0
    return wrapper


def assert_one_program(function, reference, inputs, **options):
    compiled = qjit.qjit(traced := counted(function), **options)
    for x in inputs:
        assert_same(compiled(x), reference(x))
    assert traced.traces == 1
