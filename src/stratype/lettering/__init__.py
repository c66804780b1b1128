"""Correctly spelled text: where it goes in a picture, how the sampler is steered to it, and how it is read back.

`guidance` runs the methods. `prior` is the default one, `alignment` and `control_points` are TextIT's two losses, and
`edges` is Diff-Text's input. `previews`, `ink`, `surfaces`, `placement` and `layout` place the text, and `typefaces`
and `painting` dress it. `reading` and `legibility` verify it.
"""
