"""Functions that are pickled by value take their code from the recorded source."""

import pickle

import pytest
from ray import cloudpickle

from tune_resume._pickles.other_python import compiling_again

SOURCE = b"""
def scaled(factor):
    return lambda value: [factor * item for item in value]

twins = (lambda value: value + 1), (lambda value: value + 2), (lambda value: value.real)

class Net:
    def forward(self, value):
        return super().__repr__() and value * 10
"""


def loaded(expression, recorded):
    variables = {"__name__": "__main__"}
    exec(compile(SOURCE, "/gone/project/main.py", "exec"), variables)
    data = cloudpickle.dumps(eval(expression, variables))
    with compiling_again(recorded):
        return pickle.loads(data)


def test_the_code_comes_from_the_source_and_not_from_the_pickle():
    edited = SOURCE.replace(b"* 10", b"* 20").replace(b"factor * item", b"factor + item")
    net, scaled = loaded("Net(), scaled(3)", {"main.py": edited})
    assert (net.forward(1), scaled([1])) == (20, [4])


def test_lambdas_on_one_line_are_told_apart():
    assert [twin(5) for twin in loaded("twins", {"main.py": SOURCE})] == [6, 7, 5]


def test_the_file_is_the_one_whose_name_fits_best():
    recorded = {"main.py": b"", "project/main.py": SOURCE, "other/project/main.py": b""}
    assert loaded("scaled(3)", recorded)([1]) == [3]


@pytest.mark.parametrize("recorded", [{}, {"main.py": b"def broken("}, {"main.py": b"f = lambda other: 1"}])
def test_a_function_without_its_source_loads_and_says_so_when_it_is_called(recorded):
    function = loaded("scaled(3)", recorded)
    with pytest.raises(RuntimeError, match=r"the source of <lambda> \(/gone/project/main.py:3\)"):
        function([1])


def test_what_is_loaded_can_be_pickled_for_this_python_meanwhile():
    function = loaded("scaled(3)", {"main.py": SOURCE})
    with compiling_again({}):
        data = cloudpickle.dumps(function)
    assert pickle.loads(data)([1]) == [3]
