"""The audit: run a model, change only its padding, and find the layer where results move."""

from masklint.runtime.auditor import audit, audit_function
from masklint.runtime.repairing import repair
from masklint.runtime.report.report import Report

__all__ = ["Report", "audit", "audit_function", "repair"]
