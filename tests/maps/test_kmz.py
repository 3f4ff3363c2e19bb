import zipfile

import numpy as np
import pytest

from hairpin import InputError, load_scenes


def write_kmz(path, method):
    angles = np.linspace(0, 2 * np.pi, 100)
    points = " ".join(f"{0.002 * np.cos(x)},{0.002 * np.sin(x)}" for x in angles)
    line = f"<LineString><coordinates>{points}</coordinates></LineString>"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("doc.kml", f"<kml><Placemark>{line}</Placemark></kml>")
    return path


def test_a_deflated_archive_reads_as_its_circle(tmp_path):
    (scene,) = load_scenes(write_kmz(tmp_path / "lap.kmz", zipfile.ZIP_DEFLATED))
    centre = scene.lanes[0].centre
    assert np.ptp(centre, axis=0) == pytest.approx([445, 442], abs=5)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_method_that_unpacks_without_a_bound_is_refused(tmp_path, method):
    with pytest.raises(InputError, match="another method than deflate"):
        load_scenes(write_kmz(tmp_path / "lap.kmz", method))
