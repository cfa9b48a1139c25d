"""Named laws that take any implementation of the specification.

>>> from fedspec import reference
>>> check_law(Subject(reference), LAWS["sign"], "median", examples=10).held
True
"""

import importlib

from fedspec.properties.law import LAWS, Law, Subject
from fedspec.properties.runner import PROFILES, Verdict, applicable, check, check_law

# Importing a module registers its laws, and they are reported in this order.
for _module in ("pivot_laws", "rule_laws", "policy_laws", "worked_cases"):
    importlib.import_module(f"{__name__}.{_module}")

__all__ = ["LAWS", "PROFILES", "Law", "Subject", "Verdict", "applicable", "check", "check_law"]
