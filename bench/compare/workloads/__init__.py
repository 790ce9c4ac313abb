"""Each module has one kind of workload, with the call of each library."""

from functools import cache
from typing import Any

from ..workload import Setup, Workload
from . import experts, host, masked, models, ops, paged, products, pruned, sdpa, selected

KINDS = selected, paged, masked, sdpa, experts, pruned, host, models, products, ops


@cache
def by_name(setup: Setup) -> dict[str, Workload[Any]]:
    return {workload.name: workload for kind in KINDS for workload in kind.workloads(setup)}
