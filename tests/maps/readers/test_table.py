"""Which columns of a table are the track, and the tables that do not say."""

import numpy as np
import pytest

from hairpin.errors import InputError

from ..track_writers import degrees, ellipse, lines_of, table

LAP = ellipse(200, 120, 120)
SMALL = ellipse(6, 3, 120)
ANGLES = np.linspace(0, 2 * np.pi, 120, endpoint=False)
YAW = np.arctan2(3 * np.cos(ANGLES), -6 * np.sin(ANGLES))
NOISE = np.random.default_rng(0).normal(0, 0.5, (120, 3))
LON, LAT = degrees(LAP).T


def columns(*values, header=None):
    return lines_of(np.column_stack(values).tolist(), header)


FURTHER = {
    "row number": [np.arange(120)],
    "time": [np.arange(120) * 0.7 + 100],
    "speed": [5 + 3 * np.cos(ANGLES)],
    "yaw in degrees": [np.degrees(YAW)],
    "yaw and speed": [YAW, np.full(120, 2)],
    "positive yaw and speed": [YAW % (2 * np.pi), np.full(120, 2)],
    "quaternion and speed": [np.sin(YAW / 2), np.cos(YAW / 2), np.full(120, 2)],
}


@pytest.mark.parametrize("further", FURTHER.values(), ids=FURTHER)
def test_further_columns_without_names_are_neither_height_nor_width(read, further):
    scene = read(columns(SMALL, *further), scale=20)
    [lane] = scene.lanes
    np.testing.assert_allclose(lane.centre, 20 * SMALL)
    assert (set(lane.elevation), set(lane.left_width), lane.closed) == ({0}, {6}, True)
    assert "the rest left out" in scene.notices[0]


def test_unitys_path_has_its_height_in_the_middle(read):
    [lane] = read(columns(LAP[:, 0], 0.5 + NOISE[:, 0] / 99, LAP[:, 1])).lanes
    np.testing.assert_array_equal(lane.centre, LAP)


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("x_m,y_m,track_width_right,track_width_left", 1),
        ("Centerline_X,Centerline_Y,Right Track Width [m],Left Track Width [m]", 1),
        ("field.pose.pose.position.x,field.pose.pose.position.y,w_r,w_l", 1),
        ("worldPositionX,worldPositionY,dist_to_right_bound,dist_to_left_bound", 1),
        ("x_mm,y_mm,right (mm),left (mm)", 0.001),
        ("x,y,right,left\nft,ft,ft,ft", 0.3048),
    ],
)
def test_names_may_be_long_and_have_units(read, header, unit):
    [lane] = read(table(LAP / unit, 4 / unit, 5 / unit, header=header)).lanes
    np.testing.assert_allclose(lane.centre, LAP, atol=1e-4)
    np.testing.assert_allclose([lane.right_width[0], lane.left_width[0]], [4, 5], atol=1e-4)


@pytest.mark.parametrize(
    "header", ["left_x,left_y,right_x,right_y", "x_inner,y_inner,x_outer,y_outer"]
)
def test_a_road_may_be_given_by_its_borders(read, header):
    [lane] = read(columns(ellipse(96, 96), ellipse(104, 104), header=header)).lanes
    np.testing.assert_allclose(lane.centre, ellipse(100, 100), atol=1e-3)
    np.testing.assert_allclose([lane.left_width, lane.right_width], 4, atol=1e-3)


GPS = columns(LAT, LON)
LOGS = {
    "accelerometer": columns(LAT, LON, NOISE, header="latitude,longitude,x,y,z"),
    "prefixes": "GPS Latitude,GPS Longitude\n" + GPS,
    "phyphox": '"Latitude (°)","Longitude (°)"\n' + GPS,
    "sensor logger": "locationLatitude(WGS84),locationLongitude(WGS84)\n" + GPS,
    "radians": columns(np.radians(LAT), np.radians(LON), header="lat_rad,lon_rad"),
    "accelerations": columns(NOISE[:, :2], LAT, LON, header="Lat (g),Long (g),GPS_Lat,GPS_Lon"),
    "AiM": "Format,AiM CSV File\nBeacon Markers,62.7,117.7\n\n"
    + columns(NOISE[:, 0], LAT, LON, header="GPS LatAcc,GPS Latitude,GPS Longitude\ng,deg,deg"),
    "RaceChrono": "Format,3\nCreated,13/11/2022,05:06\n\n"
    + columns(
        ANGLES, LAT, LON, header="timestamp,latitude,longitude\nunix time,deg,deg\n,100: gps"
    ),
    "no fix at first": "lat,lon\n0,0\n0.0,0.0\nNaN,NaN\n" + GPS,
    "rows of other sensors": "lat,lon,rpm\n" + GPS.replace("\n", ",\n,,3000\n"),
    "VBOX": "File created today\n[laptiming]\nStart +1.0 +2.0\n"
    + "[column names]\nsats lat long\n\n[data]\n"
    + columns(ANGLES, 60 * LAT, -60 * LON).replace(",", " "),
}
LOGS["AiM with tabs"] = "Session,Race 1 of 2\n".replace(",", "\t") + LOGS["AiM"].replace(",", "\t")


@pytest.mark.parametrize("content", LOGS.values(), ids=LOGS)
def test_a_loggers_track_comes_from_latitude_and_longitude(read, content):
    [lane] = read(content).lanes
    np.testing.assert_allclose(lane.centre, LAP - LAP[0], atol=0.01)
    assert not lane.elevation.any()


def test_metres_that_agree_with_the_degrees_keep_their_frame(read):
    [lane] = read(columns(LAP, LAT, LON, header="x,y,lat,lon")).lanes
    np.testing.assert_array_equal(lane.centre, LAP)


REFUSALS = {
    "row number or time": columns(ANGLES, LAP),
    "whether the third column is a coordinate": columns(SMALL, 60 + 30 * np.cos(2 * ANGLES)),
    "cannot tell what its 4 columns are": table(LAP, 0, 2),
    "cannot tell which width": table(LAP, 4, header="x,y,width_a"),
    "no x and y columns": columns(NOISE, header="X (m/s^2),Y (m/s^2),Z (m/s^2)"),
    "jump back and forth": columns(NOISE, header="x,y,z"),
    "no row has a number for x": "x,y,z,speed\n" + ",,1,2\n" * 9,
    "no row has a GPS fix": "lat,lon\n" + "0,0\n" * 9,
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_no_track_is_made_of_columns_that_are_not_understood(read, cause):
    with pytest.raises(InputError, match=cause):
        read(REFUSALS[cause])
