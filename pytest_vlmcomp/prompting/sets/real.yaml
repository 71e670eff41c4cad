# Eight COCO val2017 photos that are in neither SugarCrepe nor the Karpathy test split.
# The captions are model-labelled. Each pair differs in one binding, relation or object.
format: 1
base_url: http://images.cocodataset.org/val2017/
photos:
  - image: 000000094326.jpg
    caption: A white statue sits on a green bench in front of a brick wall.
    negative_caption: A green statue sits on a white bench in front of a brick wall.
    sha256: 492ffd8a904c5f016947af4928607b8978c10d3d46dbf9231e394162c26f6263
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=4461834727
  - image: 000000367818.jpg
    caption: A woman in a red hat stands beside a brown horse.
    negative_caption: A woman in a red hat sits on a brown horse.
    sha256: 47d1e607d2b623aa2e55dce0fa64f4ac66dc03f2611d4375caffe84358728a2d
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=9711101074
  - image: 000000192670.jpg
    caption: A catcher crouches while a batter swings.
    negative_caption: A batter crouches while a catcher swings.
    sha256: 78166d1775deaa41e93780921bccec43c99a293626f44eb19c41fe56bd12925e
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=5931706250
  - image: 000000214753.jpg
    caption: Two people ride horses along a beach.
    negative_caption: Two people ride bicycles along a beach.
    sha256: cbf50318249d78406eeee4f1e91693acc0f8e05dc9e745632354369caae57777
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=8392128987
  - image: 000000105335.jpg
    caption: A bowl of stew rests on a paper napkin.
    negative_caption: A paper napkin rests on a bowl of stew.
    sha256: c304cfc54f2b3ee939e1e9cb5a710a42cd8647c1256348c3e24cfd218e8a77a9
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=9165139551
  - image: 000000284725.jpg
    caption: A black car is next to a red bus.
    negative_caption: A red car is next to a black bus.
    sha256: 10ab8075df3cd9e3344d12fbb764a3c977e809bd06726649b686dd68abcbdf07
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=9766932005
  - image: 000000393226.jpg
    caption: A man walks across the street behind an ice cream truck.
    negative_caption: A man walks across the street in front of an ice cream truck.
    sha256: 7cfb2fecb604d1f7e5429ab118ecda7fe84c296067ce8038a89e7ea8af836a0f
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=7321339838
  - image: 000000479912.jpg
    caption: A white airplane with red engines is parked at a gate.
    negative_caption: A red airplane with white engines is parked at a gate.
    sha256: 8a7876a0b0369040842be51c1fcab027deaeec0183add371d752760232cd2300
    credit: CC BY 2.0, https://www.flickr.com/photo.gne?id=6754205289
