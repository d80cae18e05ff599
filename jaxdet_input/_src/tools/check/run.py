"""Checks every record on a pool of threads, and collects the findings in record order."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from jaxdet_input._src.core.arguments import Count, checked
from jaxdet_input._src.core.errors import DataError
from jaxdet_input._src.io.progress import progress_bar
from jaxdet_input._src.io.threads import map_ahead, usable_cores
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.tiles.source import undecoded
from jaxdet_input._src.tools.check.faults import LEVEL_OF, Fault, Faults
from jaxdet_input._src.tools.check.opening import open_leniently, with_notes
from jaxdet_input._src.tools.check.page import Illustration
from jaxdet_input._src.tools.check.record import Findings, check_record
from jaxdet_input._src.tools.check.report import CheckReport
from jaxdet_input._src.tools.check.rules import Rules
from jaxdet_input._src.tools.check.statistics import Statistics
from jaxdet_input._src.tools.preview.examples import DRAWN_FIELDS, draw_stored, stored_names
from jaxdet_input._src.tools.target import are_paths, target_of

_TASK_RECORDS = 8
_PICTURES, _REMOTE_THREADS = 48, 32


def check(subject: Any, *, threads: int | None = None, **options: Any) -> CheckReport:
    """Reads and decodes a whole dataset, and reports what is wrong with it and what it holds.

    Run it before training, to find bad data before it stops or spoils a run. Every image, mask and
    additional channel is decoded in full. `CheckReport` lists the kinds of finding.

    **What is checked** depends on the first argument.

    - With data or a source, everything that the records hold is checked, except track ids and
      context features. YOLO's `data.yaml` counts as data.
    - With a config or a `Pipeline`, only the fields that it asks for are checked, and its settings
      apply, such as `num_classes`, `max_boxes` and `canvas`.

    Records are checked as they are stored, before any `host_ops`. Of a config, every record of each
    source is checked once, whatever its shares, `drop_empty` or `repeat_rare` say, and only a
    source of weight 0 is passed over. Of sequence examples, every frame is checked unless `frames`
    picks one.

    **Bad data does not end the check.** Every faulty object of a record is listed, but a record
    that cannot be parsed has only that one finding. After a damaged file of TFOD records, tar shard
    or Parquet file, the other files are still read, and so are the records before the damage in a
    TFRecord file or a tar shard.

    **Cost.** Besides the source, a check holds 28 bytes for each record. The findings are kept in
    temporary files until you ask for `CheckReport.findings`. Compressed files are read twice.

    Args:
        subject: A source, a `Pipeline`, the path of a YAML or TFOD config, or anything that
            `open_source` takes.
        threads: The number of threads that read and decode. The default is one per core, and at
            least 32 for remote data.
        **options: Any argument of `Pipeline`, and for data that is not open yet any argument of
            `open_source`. They override a config's own values. For a config, `split` is `"train"`
            (the default) or `"eval"`, and `input` and `reader` are those of `Pipeline.from_config`.

    Returns:
        A `CheckReport`. Bad or missing data is among its `findings`, and raises no error.

    Raises:
        ConfigError: If an argument or the config is wrong, or the source is a Grain `IterDataset`
            of your own. Check the sources that such a stream is made of instead.
        DataError: If the config file cannot be read.

    Examples:
        >>> report = jdi.check("demo/shapes.yaml")
        >>> report.totals
        {'error': 0, 'counted': 0, 'note': 0}
        >>> report.figures["records"], report.figures["max_boxes"]
        (100, 4)

        The bottom of this box lies above its top.

        >>> image = np.zeros((8, 8, 3), np.uint8)
        >>> report = jdi.check([jdi.Example(image, boxes=[[0.5, 0, 0.2, 1]], labels=[0])])
        >>> finding = report.findings[0]
        >>> finding.level, finding.kind, finding.record, finding.objects
        ('error', 'reversed_boxes', 0, [0])
    """
    threads = checked("threads", threads, Count | None)
    target, faults = target_of(subject, options), Faults()
    opened = target.open_all(lambda arguments: open_leniently(arguments, faults))
    if opened is None:
        return CheckReport(str(target), Statistics(0, None).figures(), faults, list)
    if not are_paths(subject):
        opened = with_notes(opened, faults)
    pipeline, source = target.pipeline(opened), SourceAdapter(opened)
    rules = Rules(pipeline, has_config=target.has_recipe)
    threads = threads or max(usable_cores(), _REMOTE_THREADS * source.is_remote)
    figures = _check_records(source, rules, faults, threads)

    def pictures() -> list[Illustration]:
        return list(itertools.islice(_illustrations(source, rules, faults), _PICTURES))

    return CheckReport(str(target), figures, faults, pictures)


def _check_records(source: SourceAdapter, rules: Rules, faults: Faults, threads: int) -> Any:
    statistics, start_error = Statistics(len(source), rules.checker.label_map), rules.start_error
    fields = rules.optional_fields
    needed = undecoded(source) if fields is None else source.with_fields(fields)

    def task(start: int) -> list[Findings]:
        indices = range(len(source))[start : start + _TASK_RECORDS]
        return [check_record(needed, index, rules) for index in indices]

    delay = 0 if sys.stderr.isatty() else 5  # Logs show only slow checks.
    with (
        progress_bar("Checking", len(source), " records", delay=delay) as progress,
        contextlib.closing(map_ahead(task, range(0, len(source), _TASK_RECORDS), threads)) as tasks,
    ):
        for index, found in enumerate(itertools.chain.from_iterable(tasks)):
            statistics.add(index, found)
            for fault in found.faults:
                faults.add(fault)
                if start_error.startswith((f"{fault.where}:", f"{fault.where},")):
                    start_error = ""  # It is this record's fault.
            progress.update()
    if start_error:
        faults.add(Fault("unusable_data", start_error))
    for fault in statistics.faults(source.with_fields(())):
        faults.add(fault)
    return statistics.figures()


def _illustrations(source: SourceAdapter, rules: Rules, faults: Faults) -> Iterator[Illustration]:
    """Draws some records of each kind of fault, the most severe kind first."""
    kinds, shown = faults.counts(), set[int | None]([None])
    share = max(_PICTURES // max(len(kinds), 1), 2)
    order = list(LEVEL_OF)
    for kind in kinds:
        new = (fault for fault in faults.of(kind) if fault.record not in shown)
        for fault in itertools.islice(new, share):
            shown.add(index := fault.record or 0)
            cases = check_record(source, index, rules).faults
            cases += [] if any(case.kind == kind for case in cases) else [fault]
            cases.sort(key=lambda case: order.index(case.kind))
            with contextlib.suppress(DataError):  # There is no picture to show.
                example = source[index]
                picture = draw_stored(
                    example,
                    rules.checker.label_map or stored_names(source, [index]),
                    [field for field in DRAWN_FIELDS if rules.asks_for(field, example)],
                    marked={each for case in cases for each in case.objects},
                    pixel_range=rules.options.pixel_range,
                )
                yield picture, cases
