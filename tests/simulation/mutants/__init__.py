"""The engine with one rule taken out, for each rule. The simulation has to notice every one."""

from tests.simulation.mutants import admission, holds, joining, leases, outages, receipts, stamps
from tests.simulation.mutants.mutant import MUTANTS

__all__ = ["MUTANTS", "admission", "holds", "joining", "leases", "outages", "receipts", "stamps"]
