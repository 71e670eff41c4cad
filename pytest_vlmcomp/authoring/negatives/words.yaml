# English words that exclude each other in a photo, which small language models judge badly.
#
# In a contrast, words between two bars are too close to tell apart, and words on different sides
# of a bar exclude each other. Only a word with a * is offered as a replacement. A dash joins the
# words of a phrase, and slashes separate a verb's forms. Nouns are singular.

irregular_plurals:
  {child: children, person: people, knife: knives, mouse: mice, shelf: shelves, sheep: sheep}

# Groups of nouns. The rules and the keys below refer to them by name.
nouns:
  children: boy girl child kid toddler baby
  adults: >-
    man guy gentleman woman lady person player skier surfer
    skateboarder snowboarder rider batter catcher umpire pitcher chef adult individual youth
  mounts: horse pony elephant camel donkey
  animals: >-
    dog puppy cat kitten cow bull goat lamb sheep pig bear lion tiger monkey rabbit bird duck
    giraffe zebra
  vehicles: car truck van taxi bus train trolley tram boat sailboat plane airplane jet tractor
  bikes: bicycle bike motorcycle motorbike scooter moped
  boards: skateboard surfboard snowboard board
  seats: couch sofa bench chair bed stool
  tables: table desk counter countertop shelf
  dishes: plate tray napkin platter
  containers: bowl box basket bucket suitcase bag vase cup mug pot bottle jar
  food: pizza sandwich burger hot-dog cake cookie pie donut doughnut banana apple carrot pastry
  balls: ball baseball football basketball
  discs: frisbee disc
  bats: racket racquet bat
  kites: kite
  umbrellas: umbrella parasol
  devices: laptop computer monitor television tv keyboard phone cellphone camera remote
  belongings: backpack purse handbag toothbrush book pillow blanket towel balloon toy teddy-bear
  clothes: >-
    shirt sweater jacket coat dress suit hat cap helmet tie scarf vest uniform wetsuit skirt
    apron glove hoodie jersey pant short
  buildings: building house store restaurant church barn tent shop station
  surfaces: fence wall door rug curtain floor pole sign
  fixtures: hydrant toilet sink refrigerator lamp clock
  slopes: hill slope mountain stair step ramp hillside staircase

colours:
  - >-
    *red *pink maroon burgundy | *blue *purple navy teal | *green | *yellow gold
    | *white silver gray grey cream beige | *black *brown tan
  - "orange | *blue *purple *green *white *black"
materials: "*wooden wood | *metal steel | *plastic | *glass | *stone *brick *concrete cement | leather"

attributes:
  - "*large big *huge *giant | *small little *tiny"
  - "*old *vintage antique older | *new *modern"
  - "*open | *closed"
  - "*empty *deserted | *crowded *busy *full"
  - "*clean tidy neat | *dirty *messy cluttered"
  - "*wet rainy | *dry"
  - "*sunny clear | overcast *rainy *foggy"
  - "cloudy | *starry"
  - "*grassy | *snowy | *sandy"
  - "rocky | *grassy *sandy"
  - "*round circular | *square rectangular"
  - "*indoor | *outdoor"
  - "*striped | *plain | *floral | *plaid checkered"
  - "*tall | *short"
  - "*long | *short"
  - "*narrow | *wide"
  - "*dark | *bright"
  - "*calm | *rough *stormy"
  - "*city urban | *country rural"
  - "*fresh | *rotten"

attributes_of_people:
  - "*young little small younger youthful | *old *elderly older"
  - "*male | *female"
  - "*happy *smiling | *sad *angry *crying"

counts: "*two | *three | *four | *five | *six | seven | eight | nine | ten"
amounts:
  - "several many numerous | *two"
  - "group herd flock bunch lot number | *pair"

# By the group of the preposition's object.
prepositions:
  anything:
    - "*in-front-of | *behind in-back-of"
    - "*toward towards | *away-from"
    - "next-to beside close-to adjacent-to | *far-from"
  seats mounts bikes:
    - "*on *on-top-of atop | *next-to *beside near alongside adjacent-to *behind *in-front-of"
  tables:
    - "*on on-top-of atop | *under *next-to *beside"
  devices fixtures seats tables:
    - "*above | *below underneath beneath"
  dishes:
    - "*on on-top-of | *next-to *beside near"
  containers:
    - "in inside inside-of | *next-to *beside *behind"
  slopes:
    - "*up | *down"

# The same, where a person or an animal is the subject.
prepositions_of_animate:
  vehicles:
    - "*in *inside inside-of *on | *next-to *beside near alongside adjacent-to *outside outside-of *behind *in-front-of"
  buildings:
    - "*in *inside inside-of | *outside outside-of *in-front-of next-to beside near"
    - "*into | *out-of"

postures:
  - "*sitting/sits/sit | *standing/stands/stand walking/walks/walk running/runs/run | *lying/lies/lie laying/lays/lay sleeping/sleeps/sleep"
  - "standing/stands/stand | *running/runs/run *jumping/jumps/jump *kneeling/kneels/kneel"
  - "seated | *standing"
  - "skiing | *snowboarding *sledding *hiking"
  - "surfing | *swimming *rowing"
  - "grazing/grazes/graze | *running/runs/run *sleeping/sleeps/sleep"
  - "smiling/smiles/smile laughing/laughs/laugh | *crying/cries/cry *frowning/frowns/frown"
gaits: "*walking/walks/walk | *running/runs/run"
motions_of_vehicles: "*parked stopped | *driving *moving traveling"

# By the group of the verb's object.
actions:
  mounts:
    - "*riding/rides/ride | *feeding/feeds/feed *petting/pets/pet | *washing/washes/wash | *leading/leads/lead"
  bikes:
    - "*riding/rides/ride driving/drives/drive | *pushing/pushes/push | *fixing/fixes/fix *washing/washes/wash"
  boards:
    - "*riding/rides/ride | *carrying/carries/carry holding/holds/hold"
  balls:
    - "throwing/throws/throw *holding/holds/hold | *kicking/kicks/kick"
    - "*throwing/throws/throw pitching/pitches/pitch serving/serves/serve | *catching/catches/catch"
  bats:
    - "swinging/swings/swing holding/holds/hold | *throwing/throws/throw *dropping/drops/drop"
  food:
    - "*eating/eats/eat holding/holds/hold | *cutting/cuts/cut slicing/slices/slice | baking/bakes/bake making/makes/make preparing/prepares/prepare"
  clothes:
    - "*wearing/wears/wear | *holding/holds/hold *carrying/carries/carry"

objects:
  - "*man guy gentleman *boy | *woman lady *girl"
  - "batter | *catcher | *pitcher | *umpire"
  - "*dog puppy | *cat kitten | *goat lamb | *pig | *rabbit | *bird duck | *monkey"
  - "*horse pony | *cow bull | *elephant | *camel"
  - "*giraffe | *zebra | *bear | *lion *tiger"
  - "*car *truck pickup van taxi | *bus | *tractor"
  - "train trolley tram | *bus *truck"
  - "*plane *airplane jet jetliner | *helicopter"
  - "*boat sailboat ship | *raft"
  - "*bicycle | *motorcycle *scooter motorbike | *horse"
  - "*pizza | *sandwich *burger | *cake *pie *donut doughnut cookie"
  - "hot-dog | *burger *steak"
  - "*banana | *apple | *carrot | *tomato"
  - "*ball | *frisbee disc | *balloon"
  - "kite | *drone *flag"
  - "umbrella | *flag *sign *balloon"
  - "skateboard | *scooter *bicycle"
  - "surfboard | *kayak *raft"
  - "*laptop computer | *phone cellphone *camera | *book *newspaper"
  - "*couch sofa | *bench | *bed"
  - "*kitchen | *bathroom restroom | *bedroom living-room | *office *garage"
  - "desk | *bed *shelf"
  - "table counter | *bed *blanket"
  - "monitor television tv | *printer *radio *lamp"
  - "racket racquet | *bat *stick"
  - "bat | *racket *ball *shovel"
  - "tennis-racket tennis-racquet | *baseball-bat *golf-club"
  - "baseball-player | *tennis-player | *soccer-player | *basketball-player"
  - "skier snowboarder | *cyclist *runner *surfer"
  - "surfer | *swimmer *sailor"
  - "ski | *skate *snowboard"
  - "river ocean | *highway *desert"
  - "snow | *sand *grass *mud"
  - "toothbrush | *spoon *pencil"
  - "child kid toddler baby | *soldier *grandmother"
  - "*beach | *field park | *street sidewalk"
  - "*cup mug | *bottle vase | *bucket"
  - "*plate *bowl | *box *basket"
  - "*suitcase *backpack purse | *pillow teddy-bear | *guitar"
  - "*shirt *sweater *jacket *coat | *dress"
  - "*hat cap *helmet | *mask | *crown"

# A noun is not replaced if the caption has another word of its topic: no bus runs on rails.
topics:
  - train trains trolley tram track tracks railroad railway rails platform station
  - bus buses decker decked transit
  - elephant elephants trunk trunks tusks
  - dog dogs puppy leash husky pulled pulling towed towing
  - horse horses saddle jockey carriage
  - bathroom restroom shower toilet toilets sink tub bathtub
  - kitchen stove oven sink refrigerator cooking
  - tennis racket racquet court serve serving
  - baseball bat ball pitch pitching mound dugout outfield
  - ski skis skier skiers skiing snow snowy slope slopes snowboard snowboarder lift
  - surfer surfers surfboard surfboards surfing wave waves ocean beach
  - boat boats sailboat sailboats sail sails sailing river ocean
  - skateboard skate skateboarder skateboarding flips
  - toothbrush teeth
  - pizza cheese crust pepperoni toppings
  - cake candles frosting birthday

# The first word of these is not an attribute that can change.
fixed_phrases: >-
  orange-juice orange-slice orange-slices orange-tree white-wine red-wine green-beans
  cream-cheese cream-cone cream-truck new-york country-skier country-skiers country-skis city-dwellers

gendered_pronouns: he she his her him himself herself
# A caption with one of these would no longer agree if a noun changed its number.
show_number: it its they their them there each together both one another other
# A verb before one of these must stay a verb of motion.
paths: across along around down into over past through toward towards up

# True of too many photos to replace another word, or to be replaced.
vague: >-
  person people someone adult adults couple group groups crowd family friend friends team pair
  bunch herd lot lots number variety piece pieces slice slices set row kind kinds type types
  thing things item items object objects stuff animal animals food foods meal vehicle vehicles
  area place space scene setting view picture pictures photo photos image images shot close
  front back top bottom side sides middle center edge end corner background foreground distance
  day time moment way part body head hand hands face arm arms feet leg legs other others one
  public passenger passengers player players meat knee knees stand stands game match trick

# In too many photos, unmentioned, for the masked language model to bring in as a false thing.
backdrops: >-
  wall walls window windows floor ground ceiling door building buildings street streets road
  sidewalk park city tree trees grass sky air sun light lights room house home fence pole sign
  hotel restaurant closet dirt field water table chair chairs car cars shirt jacket shoes
