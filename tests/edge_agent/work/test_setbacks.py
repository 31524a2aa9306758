import pytest

from edge_agent.work.setbacks import Setbacks
from potluck.errors import Code, PassingError, PotluckError


def fail(setbacks, code, job="a"):
    with pytest.raises(PotluckError) as caught, setbacks.counting(job):
        raise PassingError("the cause", code)
    return caught.value


def test_a_job_that_keeps_failing_is_declined_with_the_cause():
    setbacks = Setbacks()
    assert all(fail(setbacks, Code.DAMAGED, job).passing for job in "aabb")
    with setbacks.counting("b"):
        pass
    assert fail(setbacks, Code.DAMAGED, "b").passing
    last = fail(setbacks, Code.DAMAGED)
    assert not last.passing and last.code == Code.KEEPS_FAILING
    assert "3 times in a row (the cause). Check the disk" in str(last)


def test_an_outage_is_waited_out():
    setbacks = Setbacks()
    assert all(fail(setbacks, Code.HUB_UNREACHABLE).passing for _ in range(20))
