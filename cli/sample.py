"""Generates small graphs of made-up people, teams and firms, for the demo."""

import random
from itertools import product

from tailrank.engine.api import Fact

_GIVEN = "Ada Bo Cleo Dev Eli Fay Gus Hana Ivo Jun Kai Lea Milo Nia Omar Pia Quin Rui Sol Tess"
# The two worlds share relations, and no entity.
_WORLDS = (
    {
        "families": "Alder Birch Cedar Elm Fir Hazel Larch Maple Oak Pine Rowan Willow Yew Aspen Beech",
        "firms": "Amber Beryl Coral Flint Garnet Jade Onyx Opal Pearl Quartz Ruby Topaz",
        "towns": "Northby Eastby Southby Westby Highby Lowby",
        "skills": "algebra botany chemistry drawing economics finance geology history",
    },
    {
        "families": "Crane Dove Finch Heron Lark Rook Swift Wren",
        "firms": "Comet Nova Orbit Pulsar Quasar Zenith",
        "towns": "Fordham Millham Stoneham Woodham",
        "skills": "law logic music optics physics robotics",
    },
)
_TEAMS = ("Design", "Research", "Sales")


def generate_world(world: int) -> list[Fact]:
    """World 0 or 1. People mostly work with their team, live near their firm and share its skills."""
    chance = random.Random(world)
    families, firms, towns, skills = (names.split() for names in _WORLDS[world].values())
    people = [f"{given} {family}" for given, family in product(_GIVEN.split(), families)]
    chance.shuffle(people)
    facts: list[Fact] = []
    for place, firm in enumerate(firms):
        firm, town = f"{firm} Labs", towns[place % len(towns)]
        facts.append((firm, "based_in", town))
        for name in _TEAMS:
            team, skill = f"{firm} {name}", chance.choice(skills)
            members = [people.pop() for _ in range(chance.randint(4, 6))]
            facts += [(team, "part_of", firm), (members[0], "leads", team)]
            for person in members:
                facts += [(person, "member_of", team), (person, "works_at", firm)]
                facts.append((person, "lives_in", town if chance.random() < 0.9 else chance.choice(towns)))
                facts.append(
                    (person, "skilled_in", skill if chance.random() < 0.8 else chance.choice(skills))
                )
                facts += [(person, "reports_to", members[0])] * (person != members[0])
                facts += [
                    (person, "works_with", other)
                    for other in members
                    if other != person and chance.random() < 0.4
                ]
    return facts
