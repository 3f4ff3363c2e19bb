"""Tracks, and the files that hold them."""

import io

import numpy as np

from hairpin.maps.geometry import left_normals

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


def degrees(points):
    """Longitudes and latitudes of places that are metres from 7 degrees east, 45 north."""
    return np.asarray(points) / (78_847, 111_132) + (7, 45)


def cone_rows(centre, width=4.0):
    """Tagged cones on either side of a lap."""
    aside = left_normals(centre, closed=True) * width / 2
    sides = {"blue": centre + aside, "yellow": centre - aside}
    return [(tag, x, y) for tag, cones in sides.items() for x, y in cones.round(3).tolist()]


def lines_of(rows, header=None):
    return "\n".join([header] * bool(header) + [",".join(map(str, row)) for row in rows]) + "\n"


def gpx(*segments, point="trkpt", inside="<ele>9</ele>"):
    parts = [
        "".join(f'<{point} lat="{y}" lon="{x}">{inside}</{point}>' for x, y in degrees(segment))
        for segment in segments
    ]
    track = "".join(f"<trkseg>{part}</trkseg>" for part in parts)
    body = f"<trk>{track}</trk>" if point == "trkpt" else f"<rte>{parts[0]}</rte>"
    return f'<?xml version="1.0"?><gpx xmlns="http://www.topografix.com/GPX/1/1">{body}</gpx>'


def kml(shape="<LineString><coordinates>{}</coordinates></LineString>", each="{},{},0\n", **lines):
    marks = "".join(
        f"<Placemark><name>{name}</name>"
        + shape.format("".join(each.format(*point) for point in degrees(line)))
        + "</Placemark>"
        for name, line in lines.items()
    )
    spaces = 'xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2"'
    return f"<kml {spaces}><Document><Folder>{marks}</Folder></Document></kml>"
