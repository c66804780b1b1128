"""Whether runs on mini stop too soon: at several learning rates, from one photo, and when the model predicts noise.

    python -m benchmarks.stopping FOLDER [--seed 1] [--tuning]

Each run stops by itself, and is then resumed for as many steps again. The table gives the share of the longer run's
fall in loss that the shorter had made, on samples that neither the training nor the stopping rule has seen.
"""

import argparse
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import stratype
from benchmarks.likeness import photograph
from mini.held_out import SUBJECTS, TUNING_SUBJECTS
from mini.world.scenes import THING
from stratype.backends.selection import training_backbone_of
from stratype.concepts.embedding import concept_vectors
from stratype.loading.describing import describe
from stratype.loading.settings import LoadConfig
from stratype.training.batches import Dataset
from stratype.training.objective import forward_pass, reconstruction
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

CASES = {
    "Five photos": {},
    "A fifth of the rate": {"rate_factor": 0.2},
    "A twentieth of the rate": {"rate_factor": 0.05},
    "Three times the rate": {"rate_factor": 3},
    "Plain TI": {"method": "ti"},
    "One photo": {"photo_count": 1},
    "Predicting noise": {"predicts_noise": True},
    "One photo, predicting noise, at a fifth of the rate": {
        "photo_count": 1,
        "predicts_noise": True,
        "rate_factor": 0.2,
    },
}
_HELD_OUT_SAMPLES = 60
_HELD_OUT_SEED = 1000


def load(model, predicts_noise):
    """The model predicts velocity, from which a hook can work out the noise."""
    pipe = stratype.load_pipeline(model, device="cpu")
    if not predicts_noise:
        return pipe
    pipe.scheduler = type(pipe.scheduler).from_config(pipe.scheduler.config, prediction_type="epsilon")

    def velocity_to_noise(_unet, arguments, output):
        latents, timesteps = arguments
        alpha_bar = pipe.scheduler.alphas_cumprod[timesteps].view(-1, 1, 1, 1)
        output.sample = alpha_bar.sqrt() * output.sample + (1 - alpha_bar).sqrt() * latents
        return output

    pipe.unet.register_forward_hook(velocity_to_noise)
    return pipe


@torch.no_grad()
def held_out_losses(pipe, files, like, concepts):
    backbone = training_backbone_of(pipe)
    plan = TrainingPlan(files, "subject", like, TrainingConfig(), backbone.spec)
    dataset = Dataset(backbone, plan.files, plan.captions, plan.size, _HELD_OUT_SEED)
    batch = dataset.balanced_batch(0, _HELD_OUT_SAMPLES)
    losses = []
    for concept in concepts:
        vectors = concept_vectors(backbone, [concept])
        encoded = backbone.encode_prompts(batch.captions, vectors)
        losses.append(float(reconstruction(forward_pass(backbone, batch, encoded, vectors, 0))))
    return losses


def check(model, photos, like, learning_rate, seed, *, rate_factor=1, photo_count=5, predicts_noise=False, **case):
    """The step at which a run stops, and the share of the fall that it has made by then."""
    pipe = load(model, predicts_noise)
    files = sorted(photos.glob("*.png"))[:photo_count]
    settings = {"name": "subject", "like": like, "learning_rate": rate_factor * learning_rate, "seed": seed, **case}
    seen = []
    with TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "run.checkpoint"
        stopped = stratype.learn(pipe, files, checkpoint=checkpoint, on_progress=seen.append, **settings)
        longer = stratype.learn(pipe, files, checkpoint=checkpoint, steps=2 * seen[-1].step, **settings)
    at_start, at_stop, at_end = held_out_losses(pipe, files, like, [seen[0].concept, stopped, longer])
    return seen[-1].step, (at_start - at_stop) / (at_start - at_end)


def print_table(model, subjects, like, learning_rate, seed):
    """The subjects take turns."""
    print("| Run | Subject | Stops at step | Share of the fall |\n|---|---|---|---|")
    for (label, case), photos in zip(CASES.items(), cycle(subjects)):
        steps, share = check(model, photos, like, learning_rate, seed, **case)
        print(f"| {label} | {photos.name} | {steps} | {share:.0%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tuning", action="store_true", help="Use the tuning subjects.")
    options = parser.parse_args()
    subjects = photograph(TUNING_SUBJECTS if options.tuning else SUBJECTS, options.folder / "photos")
    learning_rate = describe(LoadConfig(model="mini")).profile.learning_rate
    print_table("mini", subjects, THING, learning_rate, options.seed)


if __name__ == "__main__":
    main()
