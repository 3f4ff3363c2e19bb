"""Pieces of OpenDRIVE XML."""

import numpy as np

WIDTH = '<width sOffset="0" a="4"/>'


def lane(lane_id, body=WIDTH, kind="driving", before=None, after=None):
    links = {"predecessor": before, "successor": after}
    link = "".join(f'<{tag} id="{other}"/>' for tag, other in links.items() if other)
    return f'<lane id="{lane_id}" type="{kind}"><link>{link}</link>{body}</lane>'


def section(*lanes, s=0, centre=""):
    left = "".join(text for text in lanes if 'lane id="-' not in text)
    right = "".join(text for text in lanes if 'lane id="-' in text)
    return (
        f'<laneSection s="{s}"><left>{left}</left><center>{lane(0, centre)}</center>'
        f"<right>{right}</right></laneSection>"
    )


ONE_WAY = section(lane(-1))
TWO_WAY = section(lane(1), lane(-1))


def road(name=1, shape="<line/>", length=50, at=(0, 0, 0), lanes=ONE_WAY, extra="", **attributes):
    x, y, heading = at
    more = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    return (
        f'<road id="{name}" length="{length}" {more}>{extra}<planView><geometry s="0" x="{x}" '
        f'y="{y}" hdg="{heading}" length="{length}">{shape}</geometry></planView>'
        f"<lanes>{lanes}</lanes></road>"
    )


def polyline(lengths, turn, lanes):
    """A road of straight pieces that turns by `turn` between them, and its end as x + iy."""
    pieces, s, at = "", 0, 0j
    for index, length in enumerate(lengths):
        place = f's="{s}" x="{at.real}" y="{at.imag}" hdg="{index * turn}"'
        pieces += f'<geometry {place} length="{length}"><line/></geometry>'
        s, at = s + length, at + length * complex(np.exp(1j * index * turn))
    plan = f"<planView>{pieces}</planView>"
    return f'<road id="1" length="{s}">{plan}<lanes>{lanes}</lanes></road>', at


def link(tag, element_id, contact=None):
    kind = f'elementType="road" contactPoint="{contact}"' if contact else 'elementType="junction"'
    return f'<link><{tag} {kind} elementId="{element_id}"/></link>'


def document(*parts):
    return f"<OpenDRIVE>{''.join(parts)}</OpenDRIVE>"


def crossroads(on_approach="", on_connector="", controllers="", limit=""):
    """Lanes 0, 2 and 4 come from the west, south and east; lanes 1, 3 and 5 carry them across."""
    parts, connections = [], ""
    for arm in range(3):
        heading = arm * np.pi / 2
        x, y = np.cos(heading), np.sin(heading)
        signals = f"<signals>{on_approach.format(arm)}</signals>"
        extra = link("successor", 9) + signals + limit
        parts.append(road(f"in{arm}", at=(-60 * x, -60 * y, heading), extra=extra))
        signals = f"<signals>{on_connector.format(arm)}</signals>"
        at = (-10 * x, -10 * y, heading)
        parts.append(road(f"over{arm}", length=20, at=at, extra=signals, junction=9))
        connections += (
            f'<connection incomingRoad="in{arm}" connectingRoad="over{arm}" contactPoint="start">'
            '<laneLink from="-1" to="-1"/></connection>'
        )
    return "".join([*parts, controllers, f'<junction id="9">{connections}</junction>'])


LIGHT = '<signal id="{}" type="1000001" s="47" orientation="+"/>'


def controller(name, *signals):
    controls = "".join(f'<control signalId="{signal}"/>' for signal in signals)
    return f'<controller id="{name}">{controls}</controller>'
