"""Tracks, and the files that hold them."""

import io

import numpy as np

HEADER = "x_m,y_m,w_tr_right_m,w_tr_left_m"


def ellipse(a=1500.0, b=800.0, count=24):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([a * np.cos(angles), b * np.sin(angles)]).round(4)


def table(points, *constants, header=None):
    rows = [",".join(f"{value:.4f}" for value in (*point, *constants)) for point in points]
    return "\n".join([header] * bool(header) + rows) + "\n"


def npy(array, **options):
    buffer = io.BytesIO()
    np.save(buffer, array, **options)
    return buffer.getvalue()
