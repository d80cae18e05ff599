"""Tests for ops of your own.

Call `testing.check_op` from your test suite, once for each op that you write.
"""

from jaxdet_input._src.tools.contract.checks import check_op

__all__ = ["check_op"]
