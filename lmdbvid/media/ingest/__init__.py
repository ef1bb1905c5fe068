"""From a media file to a track: play it, index it, prove its plans, and perhaps transcode it."""
