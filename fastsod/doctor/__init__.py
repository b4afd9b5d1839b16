"""Checking and timing each kernel against its reference, on the machine at hand."""

from fastsod.doctor.report import examine

__all__ = ["examine"]
