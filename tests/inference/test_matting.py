import numpy as np
from PIL import Image, ImageFilter

from fastsod.inference.matting import refine_edges, remove_specks


def test_a_cut_outs_edge_follows_the_photo_and_not_the_blurred_map():
    rows, columns = np.ogrid[-600:600, -800:800]
    inside = np.hypot(rows, columns) < 400 + 6 * np.sin(60 * np.arctan2(rows, columns))
    photo = np.where(inside[..., None], (200, 60, 40), (60, 90, 140))
    photo = (photo + np.random.default_rng(0).integers(0, 20, photo.shape)).astype(np.uint8)
    small = (
        Image.fromarray(inside * np.uint8(255))
        .resize((112, 112))
        .filter(ImageFilter.GaussianBlur(1))
    )
    blurred = np.asarray(small.resize((1600, 1200), Image.BILINEAR))
    refined = refine_edges(photo, np.float32(small) / 255)
    assert ((refined > 128) != inside).sum() < ((blurred > 128) != inside).sum() / 10


def test_doubt_away_from_an_edge_leaves_no_veil_and_no_haze():
    photo = np.random.default_rng(0).integers(100, 120, (384, 384, 3), np.uint8)
    saliency = np.zeros((384, 384), np.float32)
    saliency[:, :192] = 1
    saliency[100:200, 40:120], saliency[100:200, 260:340] = 0.65, 0.35
    saliency[:, 188:196] = np.linspace(0.7, 0.3, 8)
    alpha = refine_edges(photo, saliency)
    assert (alpha[:, :160] == 255).all()
    assert not alpha[:, 224:].any()
    assert 40 < alpha[:, 188:196].min() < alpha[:, 188:196].max() < 215


def test_doubt_along_an_edge_leaves_the_body_opaque():
    photo = np.random.default_rng(0).integers(100, 120, (384, 384, 3), np.uint8)
    saliency = np.zeros((384, 384), np.float32)
    saliency[:, :192], saliency[:, 176:192] = 1, 0.55
    alpha = refine_edges(photo, saliency)
    assert (alpha[:, :186] == 255).all()
    assert 128 < alpha[:, 191].min() <= alpha[:, 191].max() < 255


def test_specks_and_patches_go_and_parts_and_holes_stay():
    alpha = np.zeros((200, 200), np.uint8)
    alpha[20:140, 20:140] = alpha[160:180, 160:180] = 255
    alpha[30:50, 30:50] = 0
    expected = alpha.copy()
    alpha[190:193, 5:8], alpha[150:190, 20:100] = 255, 60  # a speck, and a haze
    alpha[100, 100], alpha[70:90, 70:90] = 0, 170  # a pinhole, and a half-clear patch
    remove_specks(alpha)
    np.testing.assert_array_equal(alpha, expected)
