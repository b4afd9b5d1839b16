"""Pictures in the forms that people have them."""

import io
import struct

import numpy as np
import pillow_heif
from PIL import Image, ImageCms

# Display P3's red, green and blue in the profile connection space.
P3_COLORANTS = {
    b"rXYZ": (0.5151, 0.2412, -0.0011),
    b"gXYZ": (0.2920, 0.6922, 0.0419),
    b"bXYZ": (0.1571, 0.0666, 0.7841),
}


def picture(*planes, dtype=np.uint8):
    return Image.fromarray(np.dstack(np.broadcast_arrays(*planes)).astype(dtype).squeeze())


def with_palette(indices, colours):
    """`colours` are by index."""
    image, palette = picture(indices), np.zeros((256, 3), np.uint8)
    palette[list(colours)] = list(colours.values())
    image.putpalette(palette.tobytes())
    return image


def pixels(path):
    return np.asarray(Image.open(path))


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def mistyped_exif(orientation):
    """With XResolution, a fraction, stored as text."""
    entries = struct.pack(">HHIHH", 274, 3, 1, orientation, 0) + struct.pack(
        ">HHI4s", 282, 2, 3, b"72"
    )
    return b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4)


def save_heic(image, path, **options):
    pillow_heif.from_pillow(image).save(path, quality=-1, chroma=444, **options)


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def p3_profile():
    """sRGB's with other primaries: the two share their transfer function."""
    profile = bytearray(srgb_profile())
    for tag, colorant in P3_COLORANTS.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(part * 65536) for part in colorant))
    return bytes(profile)


def converted(image, source, target):
    profiles = (ImageCms.ImageCmsProfile(io.BytesIO(item)) for item in (source, target))
    return ImageCms.profileToProfile(image, *profiles)
