"""What the language models get wrong about which English words exclude each other in a photo.

A line is one dimension. Words between two bars are too close to tell apart; words on different
sides of a bar are at odds. Only a word with a `*` is offered as a replacement.
"""

import re


def _read(lines: str) -> dict[str, list[str]]:
    at_odds: dict[str, list[str]] = {}
    for line in lines.strip().splitlines():
        sides = [[word.replace("-", " ") for word in side.split()] for side in line.split("|")]
        for side in sides:
            others = [w[1:] for other in sides if other is not side for w in other if w[0] == "*"]
            for word in side:
                at_odds.setdefault(word.lstrip("*"), []).extend(others)
    return at_odds


def _with_plurals(lines: str) -> str:
    def plural(word: re.Match[str]) -> str:
        regular = word[0] + ("es" if word[0].endswith(("s", "ch")) else "s")
        return re.sub("(?<![aeo])ys$", "ies", regular.replace("mans", "men"))

    return lines.rstrip() + re.sub(r"[a-z-]+", plural, lines).replace("childs", "children")


_COLOURS = (
    "*red *pink maroon | *blue *purple navy teal | *green | *yellow *orange gold "
    "| *white silver gray grey cream | *black *brown tan"
)
ATTRIBUTES = _read(f"""
    {_COLOURS}
    *wooden wood | *metal steel | *plastic | *glass | *stone *brick *concrete cement | leather
    large big *huge *giant | small little *tiny *miniature
    *old *vintage antique | *new *modern
    *open | *closed
    *empty *deserted | *crowded *busy *full
    *clean tidy neat | *dirty *messy cluttered
    *wet rainy | *dry
    *sunny *clear | *cloudy overcast *rainy foggy
    *grassy | *snowy | *sandy | *rocky
    *round circular | *square rectangular
    *indoor | *outdoor
    *striped | *plain
""")
ATTRIBUTES_OF_PEOPLE = _read("""
    *young little small | *old *elderly older
    *male | *female
    *happy *smiling | *sad *angry *crying
""")
RELATIONS = _read("""
    *on *on-top-of atop *above *over | *under underneath beneath *below
    *in-front-of | *behind in-back-of
    *inside inside-of *in within | *outside outside-of
    next-to beside near alongside close-to | *on-top-of *far-from
    *into | *out-of
    *toward towards | *away-from
    *with | *without
    *left | *right
    flying | *parked
    parked stopped | *driving *moving *speeding
""")
POSTURES = _read("""
    *sitting seated | *standing *walking *running | *lying laying *sleeping | *swimming
    *sits | *stands *walks *runs | *lies lays *sleeps | *swims
    *sit | *stand *walk *run | *lie lay *sleep | *swim
""")
ACTIONS = _read("""
    *throwing pitching | *catching | *kicking | hitting
    *throws | *catches | *kicks | hits
    *pushing | *pulling | riding
    riding | *carrying *washing *fixing *feeding
    rides | *carries *washes *fixes *pushes
    holding carrying | *kicking *dropping
    wearing | *holding *carrying
    eating | *cooking *selling
""")
COUNTS = _read("*two | *three | *four | *five | *six | seven | eight | nine | ten")

_PEOPLE = _with_plurals("""
    *man guy gentleman *boy | *woman lady *girl
    child kid toddler baby | *grandmother *soldier
""")
_ANIMALS = _with_plurals("""
    *dog puppy | *cat kitten | *horse pony | *cow bull | *goat lamb sheep | *pig | *bear \
    | *elephant | *lion *tiger | *monkey | *rabbit | *bird duck | giraffe | zebra
""")
OBJECTS = _read(
    _with_plurals("""
    *car *truck pickup van taxi | *bus | *train trolley tram | *boat *ship sailboat | *tractor \
    | *plane airplane jet jetliner | *helicopter | *bicycle *bike *motorcycle scooter
    *pizza | *sandwich *burger hot-dog | *cake *cookie *pie donut doughnut | *salad | *steak \
    | *banana | *apple | orange | *carrot
    ball *baseball *football *basketball | frisbee disc | kite | *balloon
    racket racquet | *bat | *broom | *shovel | *guitar | *umbrella
    skateboard | surfboard | snowboard ski | *bicycle *bike
    *laptop *computer *television tv monitor | *phone cellphone *camera | *book *newspaper
    *couch *sofa bench chair | *bed | *table *desk counter | *toilet | *piano
    *kitchen | *bathroom | *bedroom living-room | *office *classroom | *garage | *church
    *beach *ocean *lake *river water | *street *road *highway sidewalk | *desert \
    | *field *park grass *forest court | *mountain hill slope | *roof
    *cup mug glass *bottle vase | *plate *bowl tray | *box *basket | *bucket
    *suitcase *backpack *bag purse | *pillow teddy-bear | *guitar
    *shirt *sweater *jacket *coat | *dress | *suit
    *hat cap *helmet | *mask | *crown
""").rstrip()
    + _PEOPLE.rstrip()
    + _ANIMALS
)
PEOPLE = frozenset(_read(_PEOPLE + _with_plurals("\nperson player skier surfer couple people")))
ANIMATE = PEOPLE | frozenset(_read(_ANIMALS))
COLOURS = frozenset(_read(_COLOURS))
VAGUE = frozenset(
    """
    person people someone adult adults couple group groups crowd family friend friends team pair
    bunch herd lot lots number variety piece pieces slice slices set row kind kinds type types
    thing things item items object objects stuff animal animals food foods meal vehicle vehicles
    area place space scene setting view picture pictures photo photos image images shot close
    front back top bottom side sides middle center edge end corner background foreground distance
    day time moment way part body head hand hands face arm arms feet leg legs other others one
    public passenger passengers player players meat knee knees stand stands game match trick
    """.split()  # noqa: SIM905
)
"""Words that are true of too many photos to replace another, or to be replaced."""
_BACKDROPS = frozenset(
    """
    wall walls window windows floor ground ceiling door building buildings street streets road
    sidewalk park city tree trees grass sky air sun light lights room house home fence pole sign
    hotel restaurant closet dirt field water table chair chairs car cars shirt jacket shoes
    """.split()  # noqa: SIM905
)
"""In too many photos, unmentioned, to be brought in by a language model as a false thing."""


def is_specific(noun: str) -> bool:
    return not any(noun in words for words in (VAGUE, _BACKDROPS, PEOPLE))
