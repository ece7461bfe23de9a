"""Turns examples into padded arrays of a few fixed shapes, so that a step compiles few times.

Three words recur. A *slot* is one position along a padded axis, such as the place of one visit or
one code. A *budget* gives the number of slots along each axis of a batch, and so fixes its shapes
(see `packer`). A *lane* is one column of a steps × lanes grid, in which several short sequences lie
end to end for a recurrent layer (see `lanes`).
"""
