"""Joins the processes of a run, and has them agree on when to stop."""

import argparse
import signal

import jax
import orbax.checkpoint as ocp


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `join` reads."""
    group = parser.add_argument_group("devices and processes")
    group.add_argument("--distributed", action="store_true", help="on a pod: detect the cluster")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="for a local pod of CPUs")
    group.add_argument("--num-processes", type=int, metavar="N", help="with --coordinator")
    group.add_argument("--process-id", type=int, metavar="I", help="with --coordinator, from 0")
    group.add_argument("--cpu-devices", type=int, metavar="K", help="run on K CPU devices each")


def check_arguments(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    """Exits on options that would otherwise hang, or train each process alone."""
    given = [value is not None for value in (args.coordinator, args.num_processes, args.process_id)]
    if any(given) and not all(given):
        parser.error("--coordinator, --num-processes and --process-id go together")
    if all(given) and args.distributed:
        parser.error("--distributed detects the cluster, so it takes no --coordinator")
    if all(given) and not 0 <= args.process_id < args.num_processes:
        parser.error("--process-id must be from 0 to one less than --num-processes")
    if args.cpu_devices is not None and args.cpu_devices < 1:
        parser.error("--cpu-devices must be at least 1")


def join(args: argparse.Namespace) -> None:
    """Call it before anything else touches a device."""
    if args.cpu_devices or args.coordinator:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", args.cpu_devices or 1)
    if args.coordinator:
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        # On CPUs only process 0 finds its programs in the cache, and then JAX 0.12 can hang.
        jax.config.update("jax_enable_compilation_cache", False)
        jax.distributed.initialize(
            args.coordinator,
            args.num_processes,
            args.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=args.coordinator,
        )
    elif args.distributed:
        jax.distributed.initialize()


class Preemption:
    """Turns a SIGTERM to any one process into a step after which all of them stop."""

    def __init__(self) -> None:
        self._is_signalled = False
        if not jax.distributed.is_initialized():  # Otherwise JAX has a handler of its own.
            signal.signal(signal.SIGTERM, self._on_signal)

    def came_before(self, start: int) -> bool:
        """Call it once, with the step that the run starts from."""
        # JAX picks the step after the last one it was asked about, so step 1 for a signal during
        # start-up. A resumed run never gets there, and would lose the signal.
        return start > 0 and (self.reached(1) or self.reached(start))

    def reached(self, step: int) -> bool:
        """Call it after every step, on every process."""
        return self._is_signalled or ocp.multihost.reached_preemption(step)

    def _on_signal(self, *_: object) -> None:
        self._is_signalled = True
