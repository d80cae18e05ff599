"""Scores a detector's predictions on a pipeline's batches."""

from jaxdet_input._src.evaluation.evaluator import CocoEvaluator

__all__ = ["CocoEvaluator"]
