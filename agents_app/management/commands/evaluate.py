import traceback
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agents_app.errors import AgentsError
from agents_app.services import regressions

REGRESSION, BAD_INPUT, UNFINISHED = 1, 2, 3
OPTIONS = (
    "candidate",
    "model",
    "against",
    "repeats",
    "scorers",
    "judge_model",
    "cost_limit",
    "concurrency",
    "tenant",
    "timeout",
)


class Command(BaseCommand):
    help = (
        "Run an agent over a dataset, and print the scores. "
        "Exits 1 on a regression, 2 on bad input, and 3 if the result is incomplete or empty."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("agent", help="Its slug.")
        add("dataset", help="A stored dataset's name, or the path of a .jsonl or .csv file.")
        add("--candidate", metavar="VERSION", help="A version's number. Default: published.")
        add("--model", help="Try this model in place of the candidate's own.")
        add(
            "--against",
            metavar="VERSION",
            help="The baseline: a version's number, “published”, or “expectations” to make every "
            "failing case a regression. Default: the last result in which no case got worse.",
        )
        add("--repeats", type=int, help="How often each case is answered. Default: 1.")
        add(
            "--scorer",
            action="append",
            dest="scorers",
            metavar="NAME",
            help="Use only this scorer. May be repeated.",
        )
        add("--judge-model", help="The model that grades answers against rubrics.")
        add("--cost-limit", help="Stop once this much has been spent.")
        add("--concurrency", type=int, help="Trials at once. Default: 4.")
        add("--tenant", help="The dataset's tenant, or the one in which a file's cases run.")
        add("--timeout", type=float, help="Cancel it after this many seconds.")

    def handle(self, *args: Any, **options: Any) -> None:
        given = {name: options[name] for name in OPTIONS if options[name] is not None}
        try:
            report = regressions.evaluate(options["agent"], options["dataset"], **given)
        except AgentsError as error:
            raise CommandError(str(error), returncode=BAD_INPUT) from None
        except Exception as error:  # Python would exit with 1, which means a regression
            self.stderr.write(traceback.format_exc())
            message = f"The evaluation did not finish. {error}"
            raise CommandError(message, returncode=UNFINISHED) from error
        self.stdout.write(str(report))
        if report.failure:
            code = REGRESSION if report.regressions else UNFINISHED
            raise CommandError(report.failure, returncode=code)
        self.stdout.write("No regression.")
