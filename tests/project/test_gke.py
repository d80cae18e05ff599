"""The JobSet manifest, against the published schemas and Kubernetes' rules for failures."""

import re

import kubernetes_validate
import pytest
import yaml
from helpers import ROOT
from kubeflow_trainer_api.models import JobsetV1alpha2JobSet

JOBSET = yaml.safe_load((ROOT / "tpu_scripts/jobset.yaml").read_text())
(JOB,) = (entry["template"]["spec"] for entry in JOBSET["spec"]["replicatedJobs"])
POD = JOB["template"]["spec"]
(TRAINER,) = POD["containers"]


def pruned(value, like):
    """Returns `value` without the keys that `like` lacks, which are defaults."""
    if isinstance(like, dict):
        return {key: pruned(value[key], like[key]) for key in like if key in value}
    if isinstance(like, list):
        return [pruned(*pair) for pair in zip(value, like, strict=True)]
    return value


def test_the_jobsets_schema_knows_every_field():
    # These classes are generated from that schema, and drop a field that it does not have.
    assert pruned(JobsetV1alpha2JobSet.from_dict(JOBSET).to_dict(), JOBSET) == JOBSET


# JobSet's schema embeds that of a Job, which requires a condition's `status` before 1.35.
@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_job_is_valid(version):
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "slice"}, "spec": JOB}
    assert kubernetes_validate.validate(job, version, strict=True) == version


def outcome(status, conditions):
    """Returns what the JobSet does when a worker fails. In each policy, the first match counts."""

    def matches(rule):
        if codes := rule.get("onExitCodes"):
            assert codes["containerName"] == TRAINER["name"]
            return (status in codes["values"]) == (codes["operator"] == "In")
        return any(conditions.get(c["type"]) == c["status"] for c in rule["onPodConditions"])

    action = next((r["action"] for r in JOB["podFailurePolicy"]["rules"] if matches(r)), "Count")
    if action == "Ignore" or (action == "Count" and JOB["backoffLimit"] > 0):
        return "replaces one worker"
    reason = "PodFailurePolicy" if action == "FailJob" else "BackoffLimitExceeded"
    rules = JOBSET["spec"]["failurePolicy"]["rules"]
    return next((r["action"] for r in rules if reason in r["onJobFailureReasons"]), "RestartJobSet")


@pytest.mark.parametrize("status", [1, 134, 137, 139, 143])
def test_a_preemption_restarts_all_workers_and_a_crash_ends_the_run(status):
    assert outcome(status, {"DisruptionTarget": "True"}) == "RestartJobSet"
    assert outcome(status, {}) == ("RestartJobSet" if status == 143 else "FailJobSet")


def test_there_is_a_worker_for_each_host():
    x, y = map(int, POD["nodeSelector"]["cloud.google.com/gke-tpu-topology"].split("x"))
    hosts = x * y // TRAINER["resources"]["limits"]["google.com/tpu"]
    assert JOB["parallelism"] == JOB["completions"] == hosts


def test_the_trainer_needs_no_mounted_bucket():
    config, *options = TRAINER["args"]
    assert (ROOT / config).exists()
    paths = dict(option.split("=") for option in options if "=" in option)
    paths |= {entry["name"]: entry["value"] for entry in TRAINER["env"] if "CACHE" in entry["name"]}
    assert {"--workdir", "--input", "JAXDET_INPUT_CACHE"} <= set(paths)
    assert all(path.startswith("gs://BUCKET/") for path in paths.values())


def test_the_guide_sets_up_what_the_manifest_asks_for():
    guide = (ROOT / "docs/guides/gke.md").read_text()
    account = POD["serviceAccountName"]
    assert f"create serviceaccount {account}\n" in guide and f"/sa/{account}" in guide
    assert f"--tpu-topology={POD['nodeSelector']['cloud.google.com/gke-tpu-topology']}" in guide
    assert f"--num-nodes={JOB['parallelism']}" in guide
    placeholders = set(re.findall(r"\b[A-Z]+\b", " ".join([TRAINER["image"], *TRAINER["args"]])))
    assert placeholders == set(re.findall(r"s\|([A-Z]+)\|", guide))
