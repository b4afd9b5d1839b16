"""Opening datasets as the commands do."""

from fastsod.data import LabelOptions
from fastsod.data.dataset import open_dataset
from fastsod.data.layout import LayoutFinder
from fastsod.evaluation import Selection, evaluate
from fastsod.support.errors import raise_problems


def open_all(path, depth_near="auto", purpose="train", **labels):
    problems = []
    layouts = LayoutFinder(purpose)(path, problems)
    datasets = [
        open_dataset(layout, LabelOptions(depth_near, **labels), problems) for layout in layouts
    ]
    raise_problems(problems)
    return datasets


def open_one(path, depth_near="auto", **labels):
    (dataset,) = open_all(path, depth_near, **labels)
    return dataset


def score_folder(maps, masks, split="auto"):
    (table,) = evaluate(Selection([masks], [maps], split=split))
    (scores,) = table.scores.values()
    return scores
