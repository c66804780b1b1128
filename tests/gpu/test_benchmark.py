"""`python -m benchmarks.gpu`, rehearsed on a narrowed model."""

from benchmarks import gpu


def test_the_report_has_a_time_for_every_job(tmp_path):
    report = tmp_path / "report.md"
    rehearsal = "--device cpu --narrow --steps 2 --turns 1 --models sd15 --no-tests"
    assert gpu.main([*rehearsal.split(), "--out", str(report)]) == 0
    rows = [line.split(" | ") for line in report.read_text(encoding="utf-8").splitlines()]
    seconds = {cells[0].removeprefix("| "): cells[1] for cells in rows if len(cells) > 1}
    for job in [*gpu.learning_jobs("sd15"), *gpu.DRAWING_JOBS]:
        assert float(seconds[job.title]) > 0
