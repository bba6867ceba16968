"""Inject faults into real servers, and check that no data is lost. Exit with 1 on any violation.

python benchmarks/resilience --database postgresql [--short] [SCENARIO ...]
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import crashes
import outages
import replicas
import subscribers
from scenario_context import open_scenario_context

SCENARIOS = {
    module.__name__: module.run_scenario for module in (outages, crashes, replicas, subscribers)
}


def _run_named_scenario(options, name):
    started = time.monotonic()
    with open_scenario_context(options.database, options.short) as scenario:
        try:
            SCENARIOS[name](scenario)
        finally:
            scenario.report_value("Seconds for this scenario", time.monotonic() - started)
            print("\n".join([f"{name}, on {options.database}", *scenario.report_lines]), flush=True)
    return scenario.violations


def main():
    parser = argparse.ArgumentParser("resilience", description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", help=f"Any of {', '.join(SCENARIOS)} (default: all)."
    )
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--short", action="store_true", help="The same checks, in a minute.")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"unknown scenarios {sorted(unknown)}; choose from {list(SCENARIOS)}")
    names, run_by_name = options.scenarios or SCENARIOS, partial(_run_named_scenario, options)
    # Short scenarios mostly wait, so two can run concurrently.
    with ThreadPoolExecutor(2) as executor:
        reports = list(
            executor.map(run_by_name, names) if options.short else map(run_by_name, names)
        )
    if violations := [name for report in reports for name in report]:
        sys.exit(f"Violated: {'; '.join(violations)}")


main()
