"""Search from Python, on top of any run on CartPole-v1: python examples/search.py runs/cartpole"""

import sys

import hairpin

env = hairpin.make_batch("CartPole-v1", worlds=1)  # or hairpin.make_simulator(run)
for simulations in (0, 32):
    policy = hairpin.with_search(hairpin.load_policy(sys.argv[1]), simulations)
    policy.bind(env)  # search plans in copies of the environment that it is bound to
    step, total = env.reset(seed=0), 0.0
    while not step.ended[0]:
        step = env.step(policy.act(step.obs, step.first))
        total += step.reward[0]
    print(f"Return with {simulations} simulations: {total:.0f}")
