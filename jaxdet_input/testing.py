"""Tests for ops of your own."""

from jaxdet_input._src.tools.contract.checks import check_op

__all__ = ["check_op"]
