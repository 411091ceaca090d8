"""Listings of CUDA, PTX and SASS in a web page, where selecting a line lights those that it became or came from."""

from tltoolkit.listings.links import LineLinks, link_lines
from tltoolkit.listings.view import Pane, linked_listings, script_and_style, single_listing

__all__ = ["LineLinks", "Pane", "link_lines", "linked_listings", "script_and_style", "single_listing"]
