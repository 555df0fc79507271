"""Rotations, canonicalization, visibility, meshes and normals."""
