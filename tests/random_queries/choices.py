"""Random choices that can be made again, and made simpler."""

from functools import wraps


class Choices:
    """Each choice is kept under its path, so that changing one part leaves the others as they are.

    Without `random`, a choice that is not in `made` is 0, which is always the simplest.
    """

    def __init__(self, random=None, made=()):
        self._random, self._given, self._path = random, dict(made), [0]
        self.made = {}

    def _choose(self, count, at_random):
        self._path[-1] += 1
        path = tuple(self._path)
        choice = at_random() if self._random else min(self._given.get(path, 0), count - 1)
        if choice:
            self.made[path] = int(choice)
        return choice

    def below(self, count):
        return self._choose(count, lambda: self._random.randrange(count))

    def chance(self, share):
        return bool(self._choose(1 + (share > 0), lambda: self._random.random() < share))

    def pick(self, options):
        return options[self.below(len(options))]

    def weighted(self, weights):
        options = [option for option, weight in weights.items() if weight]
        places, shares = range(len(options)), [weights[option] for option in options]
        return options[self._choose(len(options), lambda: self._random.choices(places, shares)[0])]


def part(generate):
    """Gives a function, whose first argument is the `Choices`, a path of its own."""

    @wraps(generate)
    def apart(choices, *args, **options):
        choices._path[-1] += 1
        choices._path.append(0)
        result = generate(choices, *args, **options)
        choices._path.pop()
        return result

    return apart
