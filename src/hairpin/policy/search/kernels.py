"""The work inside the trees: descending, backing up, and reading the result at the root.

Each tree is a row of `nodes` [trees, simulations + 1] and of `edges` [trees, simulations + 1,
width]. Node 0 is the root, and simulation i may add node i + 1.

Numba notices a change only to the file that holds a cached kernel. So all that these kernels use
is in this one file, and nothing of theirs is in `sim`, where a change recompiles the simulator.
"""

import math

from hairpin.arrays import Floats, Ints
from hairpin.sim.jit import Record, Records, kernel, record_type

NODE = record_type(
    parent="i4",
    visits="i4",  # simulations that reached it, counting the one that made it
    final="?",  # the episode ended here, so nothing grows from it
    reward="f8",  # on the way here
    estimate="f8",  # the network's value, or 0 after termination
    value="f8",  # the estimate, corrected by what was found below
    low="f8",  # at the root only: the range of all values in the tree
    high="f8",
)
EDGE = record_type(
    child="i4",  # 0 until it is tried
    legal="?",
    prior="f4",  # uniform where actions were drawn from the policy, which already weights them
    surprise="f4",  # minus the log of the policy's probability or density
    score="f8",  # scratch
)

_VISIT_OFFSET = 50.0  # as in Danihelka et al. (2022)
_LOWEST, _TINY = -1e300, 1e-8


@kernel
def descend(
    nodes: Records, edges: Records, rules: Record, noise: Floats, turns: Ints, leaves: Ints
) -> None:
    """Put the node and untried edge at which each tree's simulation stops in `leaves` [trees, 2].

    One that meets the end of the episode instead is backed up at once, and gets the edge -1.
    `noise` [trees, width] and `turns` [trees] are for `_halve`.
    """
    for t in range(len(nodes)):
        tree, node = nodes[t], 0
        while True:
            if rules.gumbel and node == 0:
                edge = _halve(tree, edges[t, 0], rules, noise[t], turns[t])
            else:
                edge = _select(tree, edges[t, node], node, rules)
            child = edges[t, node, edge].child
            leaves[t, 0], leaves[t, 1] = node, edge
            if child == 0:
                break
            if tree[child].final:
                _back_up(tree, edges[t], child, rules)
                leaves[t, 1] = -1
                break
            node = child


@kernel
def attach(nodes: Records, edges: Records, rules: Record, leaves: Ints, new: int) -> None:
    """Hang each tree's node `new`, which has its reward and estimate, on its leaf, and back up."""
    for t in range(len(nodes)):
        if leaves[t, 1] >= 0:
            edges[t, leaves[t, 0], leaves[t, 1]].child = new
            nodes[t, new].parent = leaves[t, 0]
            _back_up(nodes[t], edges[t], new, rules)


@kernel
def summarise(
    nodes: Records, edges: Records, rules: Record, noise: Floats, weights: Floats, choices: Ints
) -> None:
    """Write each root's improved policy to `weights` [trees, width], and its edge to take."""
    for t in range(len(nodes)):
        tree, root = nodes[t], edges[t, 0]
        most = _most_visits(tree, root)
        if rules.gumbel:
            choices[t] = _halve(tree, root, rules, noise[t], most)
            _softmax(root)
            for e in range(len(root)):
                weights[t, e] = root[e].score
            continue
        best = _LOWEST
        for e in range(len(root)):
            visits = _visits(tree, root[e])
            weights[t, e] = visits / (tree[0].visits - 1)
            if visits:
                # Gumbel noise makes this a draw in proportion to visits. Values only break ties.
                merit = _scaled(_q(tree, root[e], rules), tree[0].low, tree[0].high)
                score = math.log(visits) + noise[t, e] + 1e-6 * merit
                if score > best:
                    choices[t], best = e, score


@kernel
def _halve(tree: Records, root: Records, rules: Record, noise: Floats, turn: int) -> int:
    """Choose the best root action with exactly `turn` visits (sequential halving)."""
    _improve(tree, root, 0, rules)
    choice, best = 0, _LOWEST
    for e in range(len(root)):
        if root[e].legal and _visits(tree, root[e]) == turn and root[e].score + noise[e] > best:
            choice, best = e, root[e].score + noise[e]
    return choice


@kernel
def _select(tree: Records, own: Records, node: int, rules: Record) -> int:
    visits, count = tree[node].visits, len(own)
    if rules.drawn:  # progressive widening; such edges are tried in order
        count = min(math.ceil(rules.widening * visits**rules.widening_power), count)
        for e in range(count):
            if own[e].child == 0:
                return e
    if rules.gumbel:
        _improve(tree, own[:count], node, rules)
        _softmax(own[:count])
    choice, best = 0, _LOWEST
    for e in range(count):
        edge, tried = own[e], _visits(tree, own[e])
        if rules.gumbel:
            score = edge.score - tried / visits
        else:
            q = _q(tree, edge, rules) if tried else tree[node].value
            prior = 1 / count if rules.drawn else edge.prior
            bonus = rules.exploration * prior * math.sqrt(visits) / (1 + tried)
            score = _scaled(q, tree[0].low, tree[0].high) + bonus
        if edge.legal and score > best:
            choice, best = e, score
    return choice


@kernel
def _improve(tree: Records, own: Records, node: int, rules: Record) -> None:
    """Score the edges with the logits of Gumbel search's improved policy."""
    total, mass, tried = 0.0, 1e-300, tree[node].visits - 1
    for edge in own:
        if edge.child:
            total, mass = total + edge.prior * _q(tree, edge, rules), mass + edge.prior
    untried = (tree[node].estimate + tried * total / mass) / (1 + tried)
    low, high = -_LOWEST, _LOWEST
    for edge in own:
        if edge.legal:
            edge.score = _q(tree, edge, rules) if edge.child else untried
            low, high = min(low, edge.score), max(high, edge.score)
    weight = rules.value_scale * (_VISIT_OFFSET + _most_visits(tree, own))
    for edge in own:
        if edge.legal:
            edge.score = math.log(edge.prior) + weight * _scaled(edge.score, low, high)


@kernel
def _softmax(own: Records) -> None:
    top, total = _LOWEST, 0.0
    for edge in own:
        if edge.legal:
            top = max(top, edge.score)
    for edge in own:
        edge.score = math.exp(edge.score - top) if edge.legal else 0.0
        total += edge.score
    for edge in own:
        edge.score /= total


@kernel
def _back_up(tree: Records, edges: Records, node: int, rules: Record) -> None:
    root = tree[0]
    tree[node].value = tree[node].estimate
    while True:
        tree[node].visits += 1
        if node == 0:
            return
        q = tree[node].reward + rules.gamma * tree[node].value
        root.low, root.high = min(root.low, q), max(root.high, q)
        node = tree[node].parent
        if rules.by_maximum:
            tree[node].value = _soft_maximum(tree, edges[node], rules)
        else:
            tree[node].value = _soft_mean(tree, edges[node], tree[node].estimate, rules)


@kernel
def _soft_mean(tree: Records, own: Records, estimate: float, rules: Record) -> float:
    """Average the return of all simulations, each paid for the policy's entropy at this node."""
    total, count, entropy = 0.0, 0, 0.0
    for edge in own:
        entropy += edge.prior * edge.surprise
        if edge.child:
            total += tree[edge.child].visits * _q(tree, edge, rules)
            count += tree[edge.child].visits
    return float((estimate + total + count * rules.temperature * entropy) / (1 + count))


@kernel
def _soft_maximum(tree: Records, own: Records, rules: Record) -> float:
    """Estimate t log of the sum or integral of exp(Q / t) over all actions, from those tried."""
    top, temperature = _LOWEST, rules.temperature
    for edge in own:
        if edge.child:
            edge.score = _q(tree, edge, rules) + temperature * edge.surprise
            top = max(top, edge.score)
    if temperature == 0:
        return top
    total, mass = 0.0, 0.0
    for edge in own:
        if edge.child:
            total += edge.prior * math.exp((edge.score - top) / temperature)
            mass += edge.prior
    return float(top + temperature * math.log(total / mass))


@kernel
def _q(tree: Records, edge: Record, rules: Record) -> float:
    return float(tree[edge.child].reward + rules.gamma * tree[edge.child].value)


@kernel
def _visits(tree: Records, edge: Record) -> int:
    return int(tree[edge.child].visits) if edge.child else 0


@kernel
def _most_visits(tree: Records, own: Records) -> int:
    most = 0
    for edge in own:
        most = max(most, _visits(tree, edge))
    return most


@kernel
def _scaled(value: float, low: float, high: float) -> float:
    return (value - low) / max(high - low, _TINY)
