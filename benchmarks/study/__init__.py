"""Does a real model call its tools properly after a repair?"""
