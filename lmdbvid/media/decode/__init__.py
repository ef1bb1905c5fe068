"""From packets and image files to pictures, and which packets a frame needs."""
