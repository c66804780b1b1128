import logging
import threading

from stratype import StratypeError
from stratype.backends.selection import backbone_of
from stratype.cli.options import as_flag
from stratype.errors import option
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig
from stratype.studio.jobs import Job, JobQueue, Owner
from tests.probes import condition

LAYERS = Owner("a page", "Layers")
MIX = Owner("a page", "Mix")


def finish(jobs):
    """Wait for all the jobs that have been started."""
    done = threading.Event()
    jobs.start_long(Owner(None, "last"), Job(as_flag), lambda _: done.set())
    assert done.wait(300)


def test_a_job_waits_its_turn_and_finds_the_model_clean_after_a_stopped_one(mini):
    request = Request(prompts=["the red letter 7"], layers=[("look", "a blue star")], sampling=SamplingConfig(steps=5))
    hooked, resume, seen, clean = threading.Event(), threading.Event(), [], condition(mini)

    def draw(job):
        def pause(share):
            hooked.set()
            resume.wait()
            job.advance(share)

        seen.extend(generate_pictures(backbone_of(mini), request, pause))

    with JobQueue() as jobs:
        first = Job(as_flag)
        second = Job(as_flag)
        jobs.start(LAYERS, first, draw)
        jobs.start(MIX, second, lambda _: seen.append(condition(mini)))
        hooked.wait(120)
        during, waiting = condition(mini), second.stage
        jobs.stop(LAYERS)
        resume.set()
        finish(jobs)
    assert (waiting, first.notes[-1]) == ("Waiting for the model", ("info", "Stopped."))
    assert during != clean
    assert seen == [clean]


def test_a_job_hears_only_its_own_messages_and_ends_in_a_sentence():
    def work(_):
        logging.getLogger("stratype.model").warning("Mind %s.", "<this>")
        raise StratypeError(f"No {option('clip_skip')}.")

    with JobQueue() as jobs:
        job = Job(as_flag)
        jobs.start(LAYERS, job, work)
        logging.getLogger("stratype").warning("Someone else's.")
        finish(jobs)
    assert (job.stage, job.notes) == (None, [("warning", "Mind <this>."), ("error", "No --clip-skip.")])


def test_a_fault_of_ours_is_a_sentence_on_the_page_and_a_traceback_in_the_terminal(caplog):
    job = Job(as_flag)
    job.run(lambda _: 1 / 0)
    assert job.notes == [("error", "Stratype met a fault of its own. The terminal has the details.")]
    assert "Traceback" in caplog.text


def test_jobs_run_between_the_steps_of_a_long_one_and_a_waiting_job_stops_at_once():
    started, resume, order = threading.Event(), threading.Event(), []

    def learn(_):
        started.set()
        resume.wait()
        jobs.run_waiting()
        order.append("last step")

    with JobQueue() as jobs:
        jobs.start_long(Owner(None, "run"), Job(as_flag), learn)
        started.wait(120)
        unwanted = Job(as_flag)
        jobs.start(MIX, unwanted, lambda _: order.append("unwanted"))
        jobs.start(LAYERS, Job(as_flag), lambda _: order.append("picture"))
        jobs.stop(MIX)
        stage = unwanted.stage
        resume.set()
        finish(jobs)
    assert (stage, order) == (None, ["picture", "last step"])
