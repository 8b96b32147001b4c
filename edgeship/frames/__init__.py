"""Reads frames and prepares their pixels for a model.

Opening a frame gives a header. The header and a model give a plan. The source and the plan give
strips of 8-bit RGB.
"""
