title = '100 training images of CR7-DET'
rows = [
    dict(name='From random weights', config='steel_quick'),
    dict(name='From the shipped weights', config='from_pretrained.py'),
]
