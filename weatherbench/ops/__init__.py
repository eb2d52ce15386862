"""Operations on images and boxes, without torch."""
