"""Rewind a copy of a finished run, so that a test repeats only the work that it checks."""

import shutil

from rankcut.engine.jobs import TrialJob


def truncate_journal(run_directory, key_prefix):
    """Remove the first journal line whose key starts with `key_prefix`, and all later lines."""
    journal_path = run_directory / "journal.jsonl"
    text = journal_path.read_text()
    journal_path.write_text(text[: text.index(f'{{"key": "{key_prefix}')])


def copy_until(run_directory, destination, key_prefix):
    """Copy the run as it was before the first journal key that starts with `key_prefix`."""
    ignore = shutil.ignore_patterns("best", "result.json", "report.html")
    shutil.copytree(run_directory, destination, ignore=ignore)
    truncate_journal(destination, key_prefix)
    return destination


def record_trial_jobs(monkeypatch):
    """Return a list that receives every `TrialJob` that this process runs."""
    jobs = []
    run_job = TrialJob.run

    def record_and_run(job, worker):
        jobs.append(job)
        return run_job(job, worker)

    monkeypatch.setattr(TrialJob, "run", record_and_run)
    return jobs


def skip_report(monkeypatch):
    """Make a search skip its report, whose plots are slow. `rankcut.report` still writes it."""
    monkeypatch.setattr("rankcut.commands.search_result.write_report", lambda run: None)
