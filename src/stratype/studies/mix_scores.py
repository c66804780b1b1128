"""Scores a mix against the photos of its two subjects. The paper shows pictures and gives no number, so these are ours.

Each score compares the mix with one subject alone, so a picture that is like neither scores low on all three.
"""

from collections.abc import Mapping, Sequence

from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from stratype.studies.cut_outs import colour_match, cut_out, outline_overlap, pattern_match
from stratype.studies.harness import EvalHarness
from stratype.studies.segmenter import Segmenter

PhotosByName = Mapping[str, Sequence[Image.Image]]


class CutOutScorer:
    """Compares the outlines and the pixels of cut-out subjects."""

    def __init__(self, segmenter: Segmenter, photos: PhotosByName) -> None:
        self._segmenter = segmenter
        self._photos = {name: cut_out(segmenter, pictures) for name, pictures in photos.items()}

    def score(self, picture: Image.Image, shape: str, look: str) -> dict[str, float]:
        [mix] = cut_out(self._segmenter, [picture])
        return {
            "shape": outline_overlap(mix, self._photos[shape]),
            "colour": colour_match(mix, self._photos[look]),
            "pattern": pattern_match(mix, self._photos[look]),
        }


class WholePictureScorer:
    """For subjects that nothing can cut out.

    Shape is the subject judge's cosine similarity in grey. For colour and for pattern, the text judge scores a picture
    against a list of words, and those scores are correlated with the photos'.
    """

    def __init__(self, harness: EvalHarness, photos: PhotosByName) -> None:
        self._text_judge = harness.judge("text")
        self._subject_judge = harness.judge("subject")
        self._words = {
            "colour": self._text_judge.texts(harness.protocol.mixing_looks),
            "pattern": self._text_judge.texts(harness.protocol.mixing_patterns),
        }
        self._photos = {name: self._features(pictures) for name, pictures in photos.items()}

    def score(self, picture: Image.Image, shape: str, look: str) -> dict[str, float]:
        scores = {}
        for measure, features in self._features([picture]).items():
            photo_features = self._photos[shape if measure == "shape" else look][measure]
            scores[measure] = float((features @ photo_features.T).mean())
        return scores

    def _features(self, pictures: Sequence[Image.Image]) -> dict[str, Tensor]:
        """For each measure, a unit vector for each picture."""
        features = {"shape": self._subject_judge.pictures([picture.convert("L") for picture in pictures])}
        embeddings = self._text_judge.pictures(pictures)
        for measure, words in self._words.items():
            similarities = embeddings @ words.T
            features[measure] = normalize(similarities - similarities.mean(1, keepdim=True))
        return features
