"""PySODMetrics, the field's usual Python scorer: a baseline for benchmarks, an oracle for tests."""

import cv2
import numpy as np
import pytest


def pysodmetrics_scores(pairs, weighted_f=True):
    """What `SaliencyMetrics.compute` should give for these (map, mask) arrays."""
    peer = pytest.importorskip("py_sod_metrics")
    measures = [peer.MAE(), peer.Smeasure(), peer.Fmeasure(), peer.Emeasure()]
    results = {}
    for measure in measures + [peer.WeightedFmeasure()] * weighted_f:
        for pred, mask in pairs:
            measure.step(pred, mask)
        results |= measure.get_results()
    scores = {"mae": results["mae"], "s": results["sm"]}
    for name in "fe":
        curve, adaptive = results[f"{name}m"]["curve"], results[f"{name}m"]["adp"]
        scores |= {
            f"max_{name}": curve.max(),
            f"mean_{name}": curve.mean(),
            f"adp_{name}": adaptive,
        }
    if weighted_f:
        scores["weighted_f"] = results["wfm"]
    return scores | {"count": len(pairs)}


def boundary_scores_by_opencv(levels, mask):
    """Boundary IoU, relaxed F and mBA from morphology, and PySODMetrics' multi-scale IoU."""
    pred = np.uint8(2 * (levels - levels.min().astype(int)) > np.ptp(levels))
    truth, (height, width) = np.uint8(mask), mask.shape

    def band(region, depth):
        square = np.ones((2 * depth + 1,) * 2, np.uint8)
        return region - cv2.erode(region, square, borderType=cv2.BORDER_CONSTANT, borderValue=0)

    ours, theirs = (band(item, round(0.02 * np.hypot(height, width))) for item in (pred, truth))
    iou = np.count_nonzero(ours & theirs) / np.count_nonzero(ours | theirs)
    outlines, disc = [band(pred, 1), band(truth, 1)], np.uint8(np.hypot(*np.mgrid[-3:4, -3:4]) <= 3)
    precision, recall = (
        np.count_nonzero(own & cv2.dilate(other, disc)) / np.count_nonzero(own)
        for own, other in (outlines, outlines[::-1])
    )
    accuracies = []
    for index in range(5):
        side = 2 * (1 + int(((height + width) / 300 - 1) / 5 * index)) + 1
        ellipse = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
        near = cv2.morphologyEx(truth, cv2.MORPH_GRADIENT, ellipse)
        accuracies.append(np.count_nonzero(near & (pred == truth)) / np.count_nonzero(near))
    peer = pytest.importorskip("py_sod_metrics").MSIoU(False, False, with_binary=True)
    find_edges = peer.get_edge  # It counts them in float16, which is inexact past 2,048.
    peer.get_edge = lambda region: find_edges(region) > 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "trapz", np.trapezoid, raising=False)  # NumPy has dropped that name.
        peer.step(levels, truth * 255)
    relaxed_f = 1.3 * precision * recall / (0.3 * precision + recall)
    return [iou, relaxed_f, np.mean(accuracies), float(peer.get_results()["binary"])]
